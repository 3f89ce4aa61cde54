// The optional component that JoinMpi loads.
#include "pullback/communicator.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "train/mpi/session.h"

namespace pullback::mpi {
namespace {

// It bounds the memory for the other ranks' terms, and keeps counts within an int.
constexpr size_t kMostBytesInACall = 32 << 20;
// Up to this, over all ranks, one round of messages beats two that are shorter.
constexpr size_t kMostBytesSummedByEach = 64 << 10;

template <typename T>
void InPieces(std::span<T> whole, const auto& take) {
  while (!whole.empty()) {
    const size_t count = std::min(whole.size(), kMostBytesInACall / sizeof(T));
    take(whole.first(count));
    whole = whole.subspan(count);
  }
}

// MPI's own reductions add in an order that depends on the library, the length and the network.
// Here MPI only moves the terms, and they are added in the order of the ranks.
class MpiCommunicator : public Communicator {
 public:
  explicit MpiCommunicator(Session& session) : session_(session) {}

  int rank() const override { return session_.rank(); }
  int size() const override { return session_.size(); }
  int rank_on_machine() const override { return session_.rank_on_machine(); }
  bool allows_any_thread() const override { return session_.allows_any_thread(); }

  absl::Status Sum(Tensor& array) override {
    if (Session::Open() == nullptr) return Ended();
    if (array.dtype() != kFloat32 && array.dtype() != kFloat64) {
      return absl::InvalidArgumentError("only float32 and float64 arrays can be summed");
    }
    const auto sum = [&](auto piece) {
      piece.size_bytes() * size() <= kMostBytesSummedByEach ? SumOnEach(piece) : SumInSlices(piece);
    };
    InPieces(array.values<float>(), sum);
    InPieces(array.values<double>(), sum);
    return absl::OkStatus();
  }

  absl::Status Broadcast(std::span<std::byte> bytes) override {
    if (Session::Open() == nullptr) return Ended();
    // A broadcast alone may complete on the rank that would have noticed another's absence.
    Call(MPI_Ibarrier);
    InPieces(bytes, [&](std::span<std::byte> piece) {
      Call(MPI_Ibcast, piece.data(), static_cast<int>(piece.size()), MPI_BYTE, 0);
    });
    return absl::OkStatus();
  }

  static absl::Status Ended() {
    return absl::FailedPreconditionError("the program has ended MPI, which cannot start again");
  }

 private:
  void Call(auto collective, auto... arguments) {
    MPI_Request request = MPI_REQUEST_NULL;
    collective(arguments..., session_.ranks(), &request);
    session_.Await(request);
  }

  // For each rank's term of a sum of this many bytes.
  std::byte* RoomForTerms(size_t bytes) {
    terms_.resize(std::max(terms_.size(), bytes * size()));
    return terms_.data();
  }

  template <typename T>
  void AddTerms(std::span<T> sum) const {
    const auto* terms = reinterpret_cast<const T*>(terms_.data());
    std::copy_n(terms, sum.size(), sum.begin());
    for (int other = 1; other < size(); ++other) {
      std::transform(sum.begin(), sum.end(), terms + other * sum.size(), sum.begin(), std::plus());
    }
  }

  template <typename T>
  void SumOnEach(std::span<T> array) {
    const auto bytes = static_cast<int>(array.size_bytes());
    Call(MPI_Iallgather, array.data(), bytes, MPI_BYTE, RoomForTerms(bytes), bytes, MPI_BYTE);
    AddTerms(array);
  }

  // Each rank sums one slice and sends it to all, which takes the least traffic that a sum can.
  template <typename T>
  void SumInSlices(std::span<T> array) {
    const auto start_of = [&](int slice) {
      return static_cast<int>(array.size() * slice / size() * sizeof(T));
    };
    const int own_bytes = start_of(rank() + 1) - start_of(rank());
    std::vector<int> starts;
    std::vector<int> lengths;
    std::vector<int> starts_of_terms;
    const std::vector<int> lengths_of_terms(size(), own_bytes);
    for (int slice = 0; slice < size(); ++slice) {
      starts.push_back(start_of(slice));
      lengths.push_back(start_of(slice + 1) - start_of(slice));
      starts_of_terms.push_back(slice * own_bytes);
    }
    Call(MPI_Ialltoallv, array.data(), lengths.data(), starts.data(), MPI_BYTE,
         RoomForTerms(own_bytes), lengths_of_terms.data(), starts_of_terms.data(), MPI_BYTE);
    AddTerms(array.subspan(starts[rank()] / sizeof(T), own_bytes / sizeof(T)));
    Call(MPI_Iallgatherv, MPI_IN_PLACE, 0, MPI_BYTE, array.data(), lengths.data(), starts.data(),
         MPI_BYTE);
  }

  Session& session_;
  std::vector<std::byte> terms_;
};

}  // namespace
}  // namespace pullback::mpi

extern "C" [[gnu::visibility("default")]] void PullbackJoinMpi(
    absl::StatusOr<std::unique_ptr<pullback::Communicator>>& joined) {
  using pullback::mpi::MpiCommunicator, pullback::mpi::Session;
  if (Session* session = Session::Open()) {
    joined = std::make_unique<MpiCommunicator>(*session);
  } else {
    joined = MpiCommunicator::Ended();
  }
}
