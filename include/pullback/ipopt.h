// A problem for Ipopt, with exact sparse derivatives. The library does not link Ipopt, so a program
// that includes this does. See docs/solvers.md.
#pragma once

#include <Eigen/Core>
#include <IpTNLP.hpp>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "pullback/autodiff.h"
#include "pullback/ops.h"
#include "pullback/program.h"
#include "pullback/sparse.h"

namespace pullback {

// lower ≤ value ≤ upper for each element. By default they are 0.
struct Constraint {
  Value value;
  double lower = 0;
  double upper = 0;
};

struct NonlinearProgram {
  Value cost;  // A scalar.
  std::vector<Constraint> constraints = {};
};

// It is compiled once and may be solved many times, by one solver at a time. A solve starts from
// the values here and leaves its result in them, so the next one starts from the last solution.
class IpoptProblem : public Ipopt::TNLP {
 public:
  // In row-major order. Any may be changed between solves, but not resized.
  struct Bounded {
    Eigen::VectorXd values;
    Eigen::VectorXd lower;
    Eigen::VectorXd upper;
  };

  // `build` is called once, with the variables: a float64 array of a fixed shape. What changes
  // between solves, other than bounds, is a Graph::Variable, and is set through state().
  static absl::StatusOr<Ipopt::SmartPtr<IpoptProblem>> Of(
      const Shape& shape, const std::function<NonlinearProgram(Graph&, Value)>& build,
      const CompileOptions& options = {},
      std::source_location where = std::source_location::current()) {
    Graph graph;
    const Value x = graph.Input("ipopt/x", kFloat64, {ElementCount(shape)}, where);
    const NonlinearProgram program = build(graph, Reshape({x, where}, shape));
    Ipopt::SmartPtr<IpoptProblem> problem = new IpoptProblem(graph.state());
    if (absl::Status status = problem->Build(graph, x, program, options, where); !status.ok()) {
      return status;
    }
    return problem;
  }

  State state() const { return state_; }
  // Why an evaluation in the latest solve could not run, if one could not.
  const absl::Status& status() const { return status_; }

  Bounded variables;    // At first 0, and free.
  Bounded constraints;  // One after another.
  double cost = std::numeric_limits<double>::quiet_NaN();
  // Ipopt starts from these only under its option warm_start_init_point.
  Eigen::VectorXd multipliers;
  Eigen::VectorXd lower_multipliers;
  Eigen::VectorXd upper_multipliers;

 private:
  using Index = Ipopt::Index;
  using Vector = Eigen::Map<Eigen::VectorXd>;
  using ConstVector = Eigen::Map<const Eigen::VectorXd>;

  enum Part : uint8_t { kCost, kGradient, kConstraints, kJacobian, kHessian };

  struct Nonzeros {
    // Returns the values of those that it keeps.
    Value Keep(Graph& graph, const SparseDerivative& derivative, bool only_lower) {
      const SparsityPattern& pattern = derivative.pattern;
      std::vector<int> kept;
      for (int column = 0; column < pattern.columns; ++column) {
        for (int i = pattern.column_starts[column]; i < pattern.column_starts[column + 1]; ++i) {
          if (only_lower && pattern.row_indices[i] < column) continue;
          rows.push_back(pattern.row_indices[i]);
          columns.push_back(column);
          kept.push_back(i);
        }
      }
      return only_lower ? Gather(derivative.values, graph.Constant(kept)) : derivative.values;
    }
    bool CopyTo(Index* to_rows, Index* to_columns) const {
      std::ranges::copy(rows, to_rows);
      std::ranges::copy(columns, to_columns);
      return true;
    }

    std::vector<Index> rows;
    std::vector<Index> columns;
  };

  explicit IpoptProblem(State state) : state_(std::move(state)) {}

  absl::Status Build(Graph& graph, Value x, const NonlinearProgram& program,
                     const CompileOptions& options, std::source_location where) {
    // The empty slice serves a problem with no constraints.
    Values parts = {Narrow(x, 0, 0, 0)};
    for (const Constraint& c : program.constraints) {
      parts.push_back(Reshape({c.value, where}, {-1}));
    }
    const Value g = Concat(parts, 0, where);
    const Value gradient = Grad({program.cost, where}, x, {.zeros_if_unused = true});
    const Value lagrangian = graph.Input("ipopt/cost_factor", kFloat64, {}) * program.cost +
                             Dot(graph.Input("ipopt/multipliers", kFloat64, g.shape()), g);
    for (const Value part :
         {program.cost, gradient, g, jacobian_.Keep(graph, SparseJacobian({g, where}, x), false),
          hessian_.Keep(graph, SparseHessian({lagrangian, where}, x), true)}) {
      absl::StatusOr<Program> compiled =
          Compile(graph, {Reshape(part, {ElementCount(part.shape())})}, options);
      if (!compiled.ok()) return compiled.status();
      programs_.push_back(*std::move(compiled));
    }

    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    n_ = x.dim(0).size();
    m_ = g.dim(0).size();
    lower_multipliers = upper_multipliers = Eigen::VectorXd::Zero(n_);
    multipliers = Eigen::VectorXd::Zero(m_);
    variables = {Eigen::VectorXd::Zero(n_), Eigen::VectorXd::Constant(n_, -kInfinity),
                 Eigen::VectorXd::Constant(n_, kInfinity)};
    constraints = {multipliers, multipliers, multipliers};
    for (int64_t start = 0; const auto& [value, lower, upper] : program.constraints) {
      const int64_t count = ElementCount(value.shape()).size();
      constraints.lower.segment(start, count).fill(lower);
      constraints.upper.segment(start, count).fill(upper);
      start += count;
    }
    return absl::OkStatus();
  }

  // Ipopt shortens a step that meets a cost or a constraint that is not finite, and stops at such
  // a derivative.
  bool Run(Part part, Feeds inputs, double* result, Index count) {
    const absl::Status status = programs_[part].RunInto(inputs, {{result, {count}}});
    status_.Update(status);
    return status.ok() && Vector(result, count).allFinite();
  }
  Feed At(const double* x) const { return {"ipopt/x", TensorView(x, {n_})}; }

  bool get_nlp_info(Index& n, Index& m, Index& jacobian_count, Index& hessian_count,
                    IndexStyleEnum& style) override {
    n = static_cast<Index>(n_);
    m = static_cast<Index>(m_);
    jacobian_count = static_cast<Index>(jacobian_.rows.size());
    hessian_count = static_cast<Index>(hessian_.rows.size());
    style = C_STYLE;
    const auto have = [](int64_t size, const auto&... vectors) {
      return ((vectors.size() == size) && ...);
    };
    const bool fit = have(n_, variables.values, variables.lower, variables.upper, lower_multipliers,
                          upper_multipliers) &&
                     have(m_, constraints.lower, constraints.upper, multipliers);
    status_ = fit ? absl::OkStatus()
                  : absl::InvalidArgumentError("a vector was resized: the problem has " +
                                               std::to_string(n_) + " variables and " +
                                               std::to_string(m_) + " constraints");
    return fit;
  }

  bool get_bounds_info(Index n, double* x_lower, double* x_upper, Index m, double* g_lower,
                       double* g_upper) override {
    Vector(x_lower, n) = variables.lower;
    Vector(x_upper, n) = variables.upper;
    Vector(g_lower, m) = constraints.lower;
    Vector(g_upper, m) = constraints.upper;
    return true;
  }

  bool get_starting_point(Index n, bool wants_x, double* x, bool wants_z, double* z_lower,
                          double* z_upper, Index m, bool wants_lambda, double* lambda) override {
    if (wants_x) Vector(x, n) = variables.values;
    if (wants_z) {
      Vector(z_lower, n) = lower_multipliers;
      Vector(z_upper, n) = upper_multipliers;
    }
    if (wants_lambda) Vector(lambda, m) = multipliers;
    return true;
  }

  bool eval_f(Index /*n*/, const double* x, bool /*new_x*/, double& value) override {
    return Run(kCost, {At(x)}, &value, 1);
  }

  bool eval_grad_f(Index n, const double* x, bool /*new_x*/, double* gradient) override {
    return Run(kGradient, {At(x)}, gradient, n);
  }

  bool eval_g(Index /*n*/, const double* x, bool /*new_x*/, Index m, double* g) override {
    return Run(kConstraints, {At(x)}, g, m);
  }

  bool eval_jac_g(Index /*n*/, const double* x, bool /*new_x*/, Index /*m*/, Index count,
                  Index* rows, Index* columns, double* values) override {
    if (values == nullptr) return jacobian_.CopyTo(rows, columns);
    return Run(kJacobian, {At(x)}, values, count);
  }

  bool eval_h(Index /*n*/, const double* x, bool /*new_x*/, double cost_factor, Index m,
              const double* lambda, bool /*new_lambda*/, Index count, Index* rows, Index* columns,
              double* values) override {
    if (values == nullptr) return hessian_.CopyTo(rows, columns);
    return Run(
        kHessian,
        {At(x), {"ipopt/cost_factor", cost_factor}, {"ipopt/multipliers", TensorView(lambda, {m})}},
        values, count);
  }

  void finalize_solution(Ipopt::SolverReturn /*status*/, Index n, const double* x,
                         const double* z_lower, const double* z_upper, Index m, const double* g,
                         const double* lambda, double value, const Ipopt::IpoptData* /*data*/,
                         Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    variables.values = ConstVector(x, n);
    constraints.values = ConstVector(g, m);
    cost = value;
    multipliers = ConstVector(lambda, m);
    lower_multipliers = ConstVector(z_lower, n);
    upper_multipliers = ConstVector(z_upper, n);
  }

  State state_;
  int64_t n_ = 0;
  int64_t m_ = 0;
  std::vector<Program> programs_;  // By Part.
  Nonzeros jacobian_;
  Nonzeros hessian_;  // Its lower triangle.
  absl::Status status_;
};

}  // namespace pullback
