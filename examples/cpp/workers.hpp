// Several processes of cpp-httplib on one port, until SIGTERM or SIGINT.
#pragma once

#include <csignal>
#include <httplib.h>
#include <iostream>
#include <sys/wait.h>

inline std::string setting(const std::string &name) {
    if (const char *value = std::getenv(name.c_str())) return value;
    throw std::runtime_error("set the environment variable " + name);
}

inline sigset_t ending_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (int number : {SIGTERM, SIGINT, SIGCHLD}) sigaddset(&signals, number);
    return signals;
}

inline void wait_for_the_end() {
    sigset_t signals = ending_signals();
    int received;
    sigwait(&signals, &received);
}

/// Runs `work` in `count` children, and ends them all on a signal or when one of them ends.
/// Returns the exit status, in each of these processes.
template <class Work> int run_workers(int count, Work work) try {
    sigset_t signals = ending_signals();
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    std::vector<pid_t> children;
    for (pid_t child; count > 0 && (child = fork()) >= 0; count--) {
        if (child == 0) {
            work();
            return 0;
        }
        children.push_back(child);
    }
    bool failed = count > 0;
    if (!failed) wait_for_the_end();
    for (pid_t child : children) kill(child, SIGTERM);
    for (int status; wait(&status) > 0;) failed |= status != 0;
    return failed;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}

/// Returns once the requests under way are answered.
inline void serve_until_signal(httplib::Server &server, int port) {
    int listener = -1;
    server.set_socket_options([&](int socket) {
        int on = 1;
        for (int option : {SO_REUSEADDR, SO_REUSEPORT}) setsockopt(socket, SOL_SOCKET, option, &on, sizeof on);
        listener = socket;
    });
    // An idle connection would hold a thread.
    server.set_keep_alive_max_count(1);
    server.new_task_queue = [] { return new httplib::ThreadPool(32); };
    // The library's own backlog of 5 would drop most of a burst.
    if (!server.bind_to_port("127.0.0.1", port) || listen(listener, SOMAXCONN) != 0) {
        throw std::runtime_error("cannot listen on port " + std::to_string(port));
    }

    std::thread accepting([&] { server.listen_after_bind(); });
    wait_for_the_end();
    // Unlike `server.stop()`, this also works if the thread has yet to start.
    shutdown(listener, SHUT_RDWR);
    accepting.join();
}
