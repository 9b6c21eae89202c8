#include "tuner/worker/process.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/stopwatch.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#define SOCK_CLOEXEC 0
#endif

namespace attnjit {

Channel::~Channel() { close(socket_); }

void Channel::send(std::string line) const {
  line += '\n';
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(static_cast<std::size_t>(sent));
  }
}

std::optional<std::string> Channel::receive(double seconds) {
  const Stopwatch watch;
  while (pending_.find('\n') == std::string::npos) {
    pollfd waiting{socket_, POLLIN, 0};
    const int ready =
        poll(&waiting, 1, static_cast<int>(std::clamp<double>((seconds - watch.seconds()) * 1e3, 0, int32_max)));
    if (ready == 0 && watch.seconds() >= seconds) return std::nullopt;
    if (ready <= 0) continue;
    std::array<char, 4096> bytes{};
    const ssize_t count = read(socket_, bytes.data(), bytes.size());
    if (count > 0) pending_.append(bytes.data(), static_cast<std::size_t>(count));
    closed_ = count == 0 || (count < 0 && errno != EINTR);
    if (closed_) return std::nullopt;
  }
  std::string line = pending_.substr(0, pending_.find('\n'));
  pending_.erase(0, line.size() + 1);
  return line;
}

// The channel is the child's standard input, which leaves its output free for whatever a driver prints.
ChildProcess::ChildProcess(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start a worker: {}", std::generic_category().message(errno));
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);  // macOS has no SOCK_CLOEXEC.
  channel_.emplace(ends[0]);
  const Channel childs_end(ends[1]);

  std::vector<char*> arguments;
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  const int error = posix_spawn(&id_, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start the worker '{}': {}", command.front(), std::generic_category().message(error));
}

int ChildProcess::end() {
  int status = 0;
  if (id_ == 0) return status;
  kill(id_, SIGKILL);
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  return status;
}

Channel channel_to_parent() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) reject("only `attnjit tune` starts a worker");
  // A crash is an expected result here, and its core file would be as large as the tensors.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::thread([] {
    pollfd hang_up{STDIN_FILENO, POLLHUP, 0};
    while (poll(&hang_up, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();
  return Channel(dup(STDIN_FILENO));
}

}  // namespace attnjit
