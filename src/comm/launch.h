#pragma once

#include <span>
#include <string>

// Starting ranks, and knowing that this process is one.
namespace proa {

// As mpirun or srun says: 0 ranks if neither started this process.
int launched_ranks();
int launched_rank();

// The same, among the ranks of this host.
int ranks_on_host();
int rank_on_host();

// Runs this program with `arguments` as so many ranks of this host, and gives the job's exit
// status. The ranks talk through shared memory. SIGINT and SIGTERM reach them as SIGUSR1, and a
// second one ends the job at once. They do not outlive this process.
int launch(int ranks, std::span<const std::string> arguments);

// Gives this rank its share of the host's cores, and ends it when its launcher does. Only the first
// rank reports progress.
void settle_as_rank();

}  // namespace proa
