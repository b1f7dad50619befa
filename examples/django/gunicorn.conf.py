import signal

threads = 64
loglevel = "warning"
control_socket_disable = True


def post_worker_init(worker):
    # Ctrl-C reaches a worker from the terminal and again from its master, and gunicorn's threaded
    # worker deadlocks if the second signal interrupts its handler for the first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
