"""Import, fork, exit, signals and gevent, each in a real process."""

import pytest

from harness import Server


def test_import_starts_no_thread_and_loads_nothing_heavy(script):
    assert (
        script("""
        import os, sys
        before = set(sys.modules)
        import herdgate
        herdgate.Cache(**REDIS)
        heavy = {"asyncio", "inspect", "json", "logging", "hashlib", "dataclasses"}
        print(len(os.listdir("/proc/self/task")), sorted(heavy & set(sys.modules) - before))
    """)
        == "1 []"
    )


@pytest.mark.parametrize("moment", ["unused", "used", "fetching"])
def test_a_forked_child_works_and_leaves_its_parent_undisturbed(script, moment):
    program = """
        import asyncio, os, sys, threading, time, warnings, herdgate

        warnings.simplefilter("ignore", DeprecationWarning)
        cache, moment = herdgate.Cache(**REDIS), sys.argv[1]
        entered, opened = threading.Event(), threading.Event()

        def slow():
            entered.set()
            opened.wait()
            return "parent's"

        if moment != "unused":
            asyncio.run(cache.aget_or_fetch("used", list))
            cache.get_or_fetch("used", list), cache.get_or_fetch("pool", list, background=True)
        if moment == "fetching":
            threading.Thread(target=cache.get_or_fetch, args=("slow", slow)).start()
            entered.wait()
        reader, writer = os.pipe()
        children = []
        for child in range(3):
            if pid := os.fork():
                children.append(pid)
                continue
            assert cache.stats().memory_hits == 0
            assert cache.get_or_fetch(f"thread{child}", lambda: child, background=True) == child
            assert asyncio.run(cache.aget_or_fetch(f"task{child}", lambda: child)) == child
            cache.get_or_fetch("once", lambda: os.write(writer, b"x"))
            if moment == "fetching":
                assert cache.get_or_fetch("slow", list) == "parent's"
            sys.exit()
        while len(cache.get_many(["task0", "task1", "task2"])) < 3:
            time.sleep(0.01)
        opened.set()
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
        assert os.read(reader, 9) == b"x"
        assert cache.set("after", 1) and cache.stats().redis_errors == 0
    """
    script(program, moment)


@pytest.mark.parametrize("mode", ["thread", "task", "unfinished loop", "decoding"])
def test_exit_in_the_middle_of_refreshes_is_silent(script, mode):
    program = """
        import asyncio, os, sys, threading, time, herdgate

        class Slow:
            def __getstate__(self):
                return 1

            def __setstate__(self, state):
                time.sleep(0.0005)

        cache = herdgate.Cache(**REDIS, secret="s", background=True, ttl=0.001, stale=100)
        mode = sys.argv[1]

        async def refresh(key, delay):
            await cache.aset(key, 0)
            await asyncio.sleep(0.002)
            await cache.aget_or_fetch(key, lambda: asyncio.sleep(delay))

        def read():
            while True:
                cache.get_or_fetch(f"k{os.getpid()}", Slow, ttl=60)

        for run in range(50):
            if os.fork() == 0:
                key, delay = f"k{run}", run / 10_000
                if mode == "thread":
                    cache.set(key, 0), time.sleep(0.002)
                    cache.get_or_fetch(key, lambda: time.sleep(delay) or Slow())
                elif mode == "decoding":
                    threading.Thread(target=read, daemon=True).start()
                    time.sleep(0.01 + delay)
                elif mode == "task":
                    asyncio.run(refresh(key, delay))
                else:
                    asyncio.new_event_loop().run_until_complete(refresh(key, delay))
                sys.exit()
            assert os.wait()[1] == 0
    """
    script(program, mode)


def test_ctrl_c_reaches_a_blocked_waiter_and_spares_the_others(script):
    assert (
        script("""
        import os, signal, threading, time, herdgate
        from concurrent.futures import ThreadPoolExecutor

        signal.signal(signal.SIGINT, signal.default_int_handler)
        cache, pool = herdgate.Cache(timeout=1000), ThreadPoolExecutor()
        entered, opened = threading.Event(), threading.Event()

        def interrupt():
            while cache.stats().coalesced < 2:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        pool.submit(cache.get_or_fetch, "k", lambda: entered.set() or opened.wait() and "value")
        entered.wait()
        other = pool.submit(cache.get_or_fetch, "k", list)
        pool.submit(interrupt)
        try:
            cache.get_or_fetch("k", list)
        except KeyboardInterrupt:
            opened.set()
            print("interrupted", other.result())
    """)
        == "interrupted value"
    )


@pytest.mark.parametrize("patched", ["patched", "unpatched"])
@pytest.mark.parametrize("background", ["true", "false"])
def test_greenlets_share_one_fetch_while_others_run(script, patched, background):
    program = """
        import sys, gevent, gevent.monkey
        if sys.argv[1] == "patched":
            gevent.monkey.patch_all()
        import os, herdgate

        cache = herdgate.Cache(**REDIS, background=sys.argv[2])

        def herd(key):
            goal, fetches = cache.stats().coalesced + 99, []

            def fetcher():
                fetches.append(herdgate.current_fetch())
                while cache.stats().coalesced < goal:
                    gevent.sleep(0.001)
                return key

            callers = [gevent.spawn(cache.get_or_fetch, key, fetcher) for _ in range(100)]
            assert [caller.get() for caller in callers] == [key] * 100 and len(fetches) == 1

        herd("before")
        if pid := gevent.fork():
            herd("parent")
            assert os.waitpid(pid, 0)[1] == 0
        else:
            herd("child")
    """
    script(program, patched, background)


WORKERS = {
    "script": "work()",
    "multiprocessing": """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start(), child.join()
    """,
    "celery": """
        import celery, celery.concurrency.prefork as prefork, billiard.pool
        pool = billiard.pool.Pool(1, on_process_exit=prefork.process_destructor)
        pool.apply(work)
        pool.close(), pool.join()
    """,
}


@pytest.mark.parametrize("worker", WORKERS)
def test_a_worker_that_ends_says_which_invalidations_were_lost(script, worker):
    program = """
        import logging, sys, textwrap, herdgate

        logging.basicConfig(stream=sys.stdout, level=logging.ERROR)
        cache = herdgate.Cache(redis=sys.argv[1], namespace="test")

        def work():
            assert cache.delete("k") is False

        exec(textwrap.dedent(sys.argv[2]))
    """
    with Server() as server:
        server.kill()
        output = script(program, server.url, WORKERS[worker])
    assert output.count("ERROR:herdgate:") == 1 and "invalidation" in output
