#include "train/mpi/session.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <tuple>

namespace pullback::mpi {
namespace {

using std::chrono::microseconds;

bool HasEnded() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

void StartUnlessStarted() {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  static const pid_t kStarter = getpid();  // A forked child inherits the handler.
  std::ignore = std::atexit([] {
    if (getpid() == kStarter && !HasEnded()) MPI_Finalize();
  });
}

bool IsDone(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

// MPI's own waits spin for ever. On another thread than the main one that would take a core from
// the backward pass. Messages move only while MPI is polled, so a nap is shorter than a socket's
// buffer lasts.
void PollUntil(const auto& is_done) {
  constexpr microseconds kNap{100};
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  const auto naps_from = std::chrono::steady_clock::now() + (is_main != 0 ? 20 : 0) * kNap;
  while (!is_done()) {
    if (std::chrono::steady_clock::now() > naps_from) std::this_thread::sleep_for(kNap);
  }
}

}  // namespace

Session* Session::Open() {
  if (HasEnded()) return nullptr;
  static auto* const kSession = new Session();
  return kSession;
}

Session::Session() {
  StartUnlessStarted();
  MPI_Query_thread(&thread_level_);
  MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
  MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(ranks_, &rank_);
  MPI_Comm_size(ranks_, &size_);

  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(ranks_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &rank_on_machine_);
  MPI_Comm_free(&machine);

  MPI_Irecv(&calls_of_previous_, 1, MPI_INT64_T, (rank_ + size_ - 1) % size_, 0, ranks_,
            &farewell_);
  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, whoever calls it.
  const auto leave = [](MPI_Comm, int, void* session, void*) {
    static_cast<Session*>(session)->Leave();
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

void Session::Await(MPI_Request& call) {
  ++calls_;
  PollUntil([&] {
    if (IsDone(call)) return true;
    if (IsDone(farewell_) && calls_of_previous_ < calls_) {
      std::cerr << "pullback: rank " + std::to_string((rank_ + size_ - 1) % size_) +
                       " has left while the others wait for it\n";
      MPI_Abort(ranks_, EXIT_FAILURE);
    }
    return false;
  });
}

void Session::Leave() {
  std::ignore = std::fflush(nullptr);  // The job may end before this process does.
  MPI_Request sent = MPI_REQUEST_NULL;
  MPI_Isend(&calls_, 1, MPI_INT64_T, (rank_ + 1) % size_, 0, ranks_, &sent);
  PollUntil([&] { return IsDone(sent) && IsDone(farewell_); });
  MPI_Comm_free(&ranks_);
}

}  // namespace pullback::mpi
