#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "core/files.h"

// Running this program's commands as other processes.
namespace proa {

using CommandLine = std::vector<std::string>;  // Without the program's name.

// As it would be typed into a shell.
std::string shell_word(std::string_view word);
std::string shell_line(const CommandLine& words);

// What follows the last "error: " in a command's messages, if anything.
std::string last_error(std::string_view log);

struct Ended {
  int status = 0;  // Its exit status, or minus the signal that ended it.
  bool was_given_up = false;
  std::string output, log;
  double seconds = 0;
  int64_t peak_bytes = 0;

  // Unless it succeeded, throws its error: an InputError if it refused its input.
  void check() const;
};

// Waits for a command, and kills it once `gives_up` holds. The terminal's Ctrl-C does not reach it,
// and it does not outlive the calling thread.
Ended run_command(const CommandLine& words, const std::function<bool()>& gives_up,
                  std::string_view input = "");

// Starts a command that outlives this process, and occupies `folder` from its first moment. Its
// messages replace the file `log`.
pid_t start_command(const CommandLine& words, const fs::path& folder, const fs::path& log);

}  // namespace proa
