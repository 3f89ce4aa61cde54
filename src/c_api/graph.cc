#include <set>

#include "c_api/dlpack_view.h"
#include "c_api/handles.h"
#include "pullback/autodiff.h"
#include "pullback/call.h"
#include "pullback/io.h"

namespace pullback::internal {

Listing::Listing(const std::vector<NamedValue>& values) {
  for (const auto& [name, value] : values) {
    std::vector<int64_t>& shape = shapes_.emplace_back();
    std::vector<const char*>& dims = dims_.emplace_back();
    for (const Dim& dim : value.shape()) {
      shape.push_back(dim.is_known() ? dim.size() : -1);
      dims.push_back(texts_.emplace_back(dim.ToString()).c_str());
    }
    arrays_.push_back({texts_.emplace_back(name).c_str(), ToDlpack(value.dtype()), value.rank(),
                       shape.data(), dims.data()});
  }
}

std::vector<NamedValue> FindEach(const Graph& graph, std::span<const char* const> names) {
  std::vector<NamedValue> values;
  for (const char* name : names) {
    Require(name != nullptr, "name ", values.size(), " is null");
    values.push_back({name, Unwrap(graph.Find(name))});
  }
  return values;
}

namespace {

void UpdateListings(PullbackGraph& handle) {
  const Graph& graph = handle.graph;
  handle.listings[PULLBACK_INPUTS].emplace_back(graph.inputs());
  handle.listings[PULLBACK_OUTPUTS].emplace_back(graph.outputs());
  if (!handle.listings[PULLBACK_PARAMETERS].empty()) return;
  handle.listings[PULLBACK_PARAMETERS].emplace_back(graph.parameters());
  handle.listings[PULLBACK_VARIABLES].emplace_back(graph.variables());
}

struct GradientRequest {
  std::vector<std::string> names;  // Of the result, and then of what it is differentiated by.
  const char* upstream;
  bool zeros_if_unused;
};

// `values` are those of the request's names.
Values Differentiate(Graph& graph, const Values& values, const GradientRequest& request) {
  GradOptions options = {.zeros_if_unused = request.zeros_if_unused};
  if (request.upstream != nullptr) {
    options.upstream = graph.Input(request.upstream, values[0].dtype(), values[0].shape());
  }
  Values gradients = Grad(values[0], Values(values.begin() + 1, values.end()), options);
  // The message begins with a line of this file, which means nothing to the caller.
  const std::string message(graph.status().message());
  if (!graph.status().ok()) Fail(message.substr(message.find(": ") + 2));
  return gradients;
}

// A graph keeps its first error for good, so the request is tried on a copy.
void Rehearse(const Graph& graph, const GradientRequest& request) {
  Graph copy(graph.state());
  std::vector<NamedValue> inputs = graph.inputs();
  for (auto& [name, input] : inputs) input = copy.Input(name, input.dtype(), input.shape());
  Differentiate(copy, CallGraph(copy, graph, inputs, request.names), request);
}

void AddGradients(Graph& graph, const char* of, std::span<const char* const> names,
                  const char* prefix, const char* upstream) {
  const std::vector<NamedValue> wrt = names.empty() ? graph.parameters() : FindEach(graph, names);
  Require(!wrt.empty(), "the graph has no parameters; name the values to differentiate by");
  std::set<std::string> new_names;
  const auto claim = [&](const std::string& name) {
    Require(!graph.Find(name).ok() && new_names.insert(name).second, "the name \"", name,
            "\" is already taken");
  };
  if (upstream != nullptr) claim(upstream);
  // A parameter that was not asked for by name may well belong to another output.
  GradientRequest request = {{of}, upstream, names.empty()};
  Values values = {Unwrap(graph.Find(of))};
  for (const auto& [name, value] : wrt) {
    claim(prefix + name);
    request.names.push_back(name);
    values.push_back(value);
  }
  Rehearse(graph, request);
  for (size_t i = 0; const Value gradient : Differentiate(graph, values, request)) {
    graph.Output(prefix + wrt[i++].name, gradient);
  }
}

}  // namespace
}  // namespace pullback::internal

namespace pb = pullback;
using pb::internal::Guarded;
using pb::internal::NotNull;

PullbackError* pullback_graph_load(const char* path, PullbackGraph** graph) {
  return Guarded([&] {
    *NotNull(graph, "graph") = nullptr;
    auto loaded = std::make_unique<PullbackGraph>(
        PullbackGraph{pb::internal::Unwrap(pb::Load(NotNull(path, "path")))});
    pb::internal::UpdateListings(*loaded);
    *graph = loaded.release();
  });
}

PullbackError* pullback_graph_save(const PullbackGraph* graph, const char* path) {
  return Guarded([&] {
    pb::internal::RequireOk(Save(NotNull(graph, "graph")->graph, NotNull(path, "path")));
  });
}

void pullback_graph_free(PullbackGraph* graph) { delete graph; }

PullbackError* pullback_graph_list(const PullbackGraph* graph, int32_t kind,
                                   const PullbackArray** arrays, size_t* count) {
  return Guarded([&] {
    const auto& listings = NotNull(graph, "graph")->listings;
    pb::internal::Require(kind >= 0 && kind < std::ssize(listings), "there is no kind ", kind);
    *NotNull(arrays, "arrays") = listings[kind].back().arrays().data();
    *NotNull(count, "count") = listings[kind].back().arrays().size();
  });
}

PullbackError* pullback_graph_add_gradients(PullbackGraph* graph, const char* of,
                                            const char* const* wrt, size_t wrt_count,
                                            const char* prefix, const char* upstream) {
  return Guarded([&] {
    pb::internal::AddGradients(NotNull(graph, "graph")->graph, NotNull(of, "of"),
                               pb::internal::SpanOf(wrt, wrt_count, "wrt"),
                               NotNull(prefix, "prefix"), upstream);
    pb::internal::UpdateListings(*graph);
  });
}
