// The optional component that JoinMpi loads. MPI's default error handler ends the whole job.
#include "pullback/communicator.h"

#include <mpi.h>

#include <algorithm>

namespace pullback {
namespace {

constexpr int64_t kMostElementsInACall = 1 << 28;

class MpiCommunicator : public Communicator {
 public:
  MpiCommunicator() {
    MPI_Initialized(&started_elsewhere_);
    int provided = 0;
    if (started_elsewhere_ == 0) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);  // The program's own messages cannot meet ours.
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
  }

  // A rank that is failing must not wait for the others. When it exits, mpirun ends them.
  ~MpiCommunicator() override {
    int ended = 0;
    MPI_Finalized(&ended);
    if (ended != 0 || std::uncaught_exceptions() > 0) return;
    MPI_Comm_free(&ranks_);
    if (started_elsewhere_ == 0) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status Sum(Tensor& array) override {
    if (array.dtype() != kFloat32 && array.dtype() != kFloat64) {
      return absl::InvalidArgumentError("only float32 and float64 arrays can be summed");
    }
    for (int64_t done = 0; done < array.size(); done += kMostElementsInACall) {
      MPI_Allreduce(MPI_IN_PLACE,
                    static_cast<std::byte*>(array.data()) + done * SizeOf(array.dtype()),
                    CountFrom(done, array.size()),
                    array.dtype() == kFloat32 ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, ranks_);
    }
    return absl::OkStatus();
  }

  absl::Status Broadcast(std::span<std::byte> bytes) override {
    for (int64_t done = 0; done < std::ssize(bytes); done += kMostElementsInACall) {
      MPI_Bcast(&bytes[done], CountFrom(done, std::ssize(bytes)), MPI_BYTE, 0, ranks_);
    }
    return absl::OkStatus();
  }

 private:
  static int CountFrom(int64_t done, int64_t size) {
    return static_cast<int>(std::min(kMostElementsInACall, size - done));
  }

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int started_elsewhere_ = 0;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace
}  // namespace pullback

extern "C" [[gnu::visibility("default")]] pullback::Communicator* PullbackJoinMpi() {
  return new pullback::MpiCommunicator();
}
