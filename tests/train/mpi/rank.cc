// A user's program, for mpi_test.cc to run under mpirun. Its argument says what it does.
#include <mpi.h>
#include <oneapi/tbb/info.h>
#include <pullback/pullback.h>

#include <iostream>

namespace pullback {
namespace {

int Finish(const absl::Status& status) {
  if (!status.ok()) std::cerr << std::string(status.message()) + "\n";
  return status.ok() ? 0 : 1;
}

void Say(const std::string& what, int number) {
  std::cout << what + " " + std::to_string(number) + "\n";
}

absl::Status TrainWith(Communicator& ranks, TrainOptions options = {}) {
  Graph graph;
  const Value x = graph.Input("x", kFloat32, {"batch"});
  const Value loss = Mean(Square(x - graph.Parameter("w", {}, Ones())));
  options.batch.size = 1;
  options.communicator = &ranks;
  const Dataset data = TensorDataset({{"x", Tensor(kFloat32, {8})}}).value();
  return Train(graph, {{loss}}, data, options).status();
}

absl::Status FailBeforeTraining() {
  const std::unique_ptr<Communicator> ranks = JoinMpi().value();
  return ranks->rank() == 1 ? absl::NotFoundError("no data here") : TrainWith(*ranks);
}

absl::Status FailWhileTraining() {
  const std::unique_ptr<Communicator> ranks = JoinMpi().value();
  const auto on_step = [&](const TrainReport&) {
    return ranks->rank() == 1 ? throw std::runtime_error("no data here") : true;
  };
  try {
    return TrainWith(*ranks, {.on_step = on_step});
  } catch (const std::runtime_error& error) {
    return absl::NotFoundError(error.what());
  }
}

int FailInOwnMpi() {
  MPI_Init(nullptr, nullptr);
  const int status = Finish(FailBeforeTraining());
  MPI_Finalize();
  return status;
}

int JoinAgain() {
  Say("first", Finish(TrainWith(*JoinMpi().value())));
  const std::unique_ptr<Communicator> ranks = JoinMpi().value();
  Say("second", Finish(TrainWith(*ranks)));
  Say("on machine", ranks->rank_on_machine());
  MPI_Finalize();
  Tensor one = Tensor::Scalar(1.0);
  Say("refusals", Finish(JoinMpi().status()) + Finish(ranks->Sum(one)));
  return 0;
}

// Each order of these terms rounds in its own way.
int SumInOrder() {
  const std::unique_ptr<Communicator> ranks = JoinMpi().value();
  const auto term = [](int rank, int64_t i) { return 1 / static_cast<float>(3 + rank + 5 * i); };
  int wrong = 0;
  for (const int64_t length : {0, 2, 1000, 20'001}) {
    Tensor array(kFloat32, {length});
    for (int64_t i = 0; float& element : array.values<float>()) element = term(ranks->rank(), i++);
    wrong += Finish(ranks->Sum(array));
    for (int64_t i = 0; i < length; ++i) {
      float sum = 0;
      for (int rank = 0; rank < ranks->size(); ++rank) sum += term(rank, i);
      wrong += array.values<float>()[i] == sum ? 0 : 1;
    }
  }
  return std::min(wrong, 1);
}

int CountThreads(bool before_joining) {
  if (before_joining) Say("before", tbb::info::default_concurrency());
  const int status = Finish(JoinMpi().status());
  Say("threads", tbb::info::default_concurrency());
  return status;
}

}  // namespace
}  // namespace pullback

int main(int argc, char** argv) {
  const std::map<std::string, int (*)()> parts = {
      {"fail-before", [] { return pullback::Finish(pullback::FailBeforeTraining()); }},
      {"fail-while", [] { return pullback::Finish(pullback::FailWhileTraining()); }},
      {"fail-in-own-mpi", pullback::FailInOwnMpi},
      {"join-again", pullback::JoinAgain},
      {"sum", pullback::SumInOrder},
      {"threads", [] { return pullback::CountThreads(false); }},
      {"threads-too-late", [] { return pullback::CountThreads(true); }}};
  return parts.at(argv[argc - 1])();
}
