#pragma once

#include <mpi.h>

#include <cstdint>

namespace pullback::mpi {

// This process's use of MPI, which cannot start twice, and so lasts until MPI ends. An error in MPI
// ends the whole job, by its default handler.
class Session {
 public:
  // It starts MPI, unless the program has. Null once MPI has ended.
  static Session* Open();

  // All of them, in a communicator where the program's own messages cannot meet ours.
  MPI_Comm ranks() const { return ranks_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  int rank_on_machine() const { return rank_on_machine_; }
  bool allows_any_thread() const { return thread_level_ >= MPI_THREAD_SERIALIZED; }

  // Completes a collective call that needs every rank, or ends the job if one has left before it.
  void Await(MPI_Request& call);

 private:
  Session();
  void Leave();

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int rank_on_machine_ = 0;
  int thread_level_ = MPI_THREAD_SINGLE;

  // A rank that leaves tells the next one how many calls it has made.
  int64_t calls_ = 0;
  int64_t calls_of_previous_ = 0;
  MPI_Request farewell_ = MPI_REQUEST_NULL;
};

}  // namespace pullback::mpi
