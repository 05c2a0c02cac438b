#include <opdiff/tolerance/rowwise.h>

#include <opdiff/reference/exponential.h>
#include <opdiff/reference/rowwise.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>

namespace opdiff {
namespace {

using enum Term::Width;

/// An eager kernel rounds a row's statistics too, which moves the row as a whole.
RowTerm eager_term(const Path& path, Scale scale, std::function<Matrix(const Rows&)> emulation) {
  return {"16-bit steps",
          narrow,
          std::move(scale),
          rounding_floor(format_of(path.storage).epsilon(), margins::shared_roundings),
          {{"every step rounded", std::move(emulation)}},
          true};
}

template <class Expression>
Matrix in(DType dtype, const Expression& expression) {
  return rounded({dtype}, evaluated(expression));
}

/// With every step rounded to `dtype`, but for the running sum.
Matrix stepwise_softmax(const SoftmaxSteps& exact, bool log, DType dtype) {
  const Matrix shifted = in(dtype, exact.shifted());
  Matrix exponentials(shifted.rows(), shifted.cols());
  exponentiate(shifted.data(), exponentials.data(), shifted.size(), 0, 0);
  exponentials = rounded({dtype}, std::move(exponentials));
  const Column sums = rounded_column(dtype, serial_sums(exponentials));
  if (log) return evaluated(shifted.colwise() - rounded_column(dtype, sums.log()));
  return evaluated(exponentials.colwise() / sums);
}

/// A norm's call, and the steps of whichever rows are asked for.
struct NormRows {
  NormCall call;
  Remembered<NormSteps> steps{
      [this](const Rows& rows) { return NormSteps(call, rows.first, rows.count); }};
};
using SharedNorm = std::shared_ptr<const NormRows>;

/// The weight's product rounded, and then the bias.
Matrix finished_in(DType dtype, const NormCall& call, const Matrix& normalised) {
  Matrix result = in(dtype, normalised.rowwise() * call.weight.row(0));
  set(result, result.rowwise() + call.bias.row(0));
  return result;
}

Matrix stepwise_norm(const SharedNorm& norm, DType dtype, const Rows& rows) {
  const NormCall& call = norm->call;
  Matrix centred = rounded({dtype}, norm->steps(rows).input);
  const auto n = static_cast<double>(centred.cols());
  if (call.centres)
    centred = in(dtype, centred.colwise() - rounded_column(dtype, serial_sums(centred) / n));
  // Squares leave fp16's range early, and no sound kernel holds them in it.
  const DType wide = dtype == DType::fp16 ? DType::tf32 : dtype;
  const Column variances = rounded_column(wide, serial_sums(in(wide, centred.square())) / n);
  const Column factors =
      rounded_column(wide, 1 / rounded_column(wide, variances + call.eps).sqrt());
  return finished_in(dtype, call, in(dtype, centred.colwise() * factors));
}

/// `in_fp32` adds the errors of long sums.
Matrix norm_scale(const SharedNorm& norm, bool in_fp32, double least, const Rows& rows) {
  const NormCall& call = norm->call;
  const NormSteps& exact = norm->steps(rows);
  Column of_variance = Column::Zero(rows.count);
  Column of_mean = of_variance;
  if (in_fp32) {
    of_variance = sum_scales(evaluated(exact.centred().square())) /
                  static_cast<double>(exact.input.cols()) * exact.inverse_roots.square() / 2;
  }
  if (call.centres) of_mean = (exact.variances + exact.means.square()).sqrt();
  if (call.centres && in_fp32) of_mean += mean_scales(exact.input);
  const auto moves =
      ((exact.input.abs() + exact.centred().abs().colwise() * of_variance).colwise() + of_mean)
          .colwise() *
      exact.inverse_roots;
  return evaluated(
      floored(least, floored(least, moves).rowwise() * call.weight.row(0).abs()).rowwise() +
      call.bias.row(0).abs());
}

/// The roundings of single elements that the plain paths admit.
RowTerm rounded_values(const SharedNorm& norm, DType dtype) {
  const Format& format = format_of(dtype);
  const auto scale = [norm, least = format.smallest_normal()](const Rows& rows) {
    // Before a bias, the product is rounded too.
    return at_least(norm->call.centres ? least : 0,
                    floored(least, norm->steps(rows).normalised().abs()).rowwise() *
                        norm->call.weight.row(0).abs());
  };
  RowTerm term{"rounded normalised values", narrow, scale, rounding_floor(format.epsilon())};
  const auto finished = [norm](Matrix normalised) {
    set(normalised, norm->call.finish(normalised));
    return normalised;
  };
  term.emulations.push_back({"rounded before the weight", [=](const Rows& rows) {
                               Matrix normalised = in(dtype, norm->steps(rows).normalised());
                               return norm->call.centres
                                          ? finished_in(dtype, norm->call, normalised)
                                          : finished(std::move(normalised));
                             }});
  if (norm->call.inputs.find("residual") == nullptr) return term;
  // A few large sums decide the norm, so their rounding can move a whole row.
  for (const bool twice : {false, true}) {
    term.emulations.push_back(
        {twice ? "the sum rounded too" : "the sum rounded", [=](const Rows& rows) {
           const Matrix sums = rounded({dtype}, norm->steps(rows).input);
           const Column sizes = (row_means(sums.square()) + norm->call.eps).sqrt();
           return finished(in(twice ? dtype : DType::fp64, sums.colwise() / sizes));
         }});
  }
  term.emulations.push_back(
      {"the sum rounded after its square", [=](const Rows& rows) {
         const NormSteps& exact = norm->steps(rows);
         return finished(in(dtype, rounded({dtype}, exact.input).colwise() * exact.inverse_roots));
       }});
  return term;
}

Expectations norm_expectations(const Norm& settings, const Path& path, const Signature& signature,
                               const Tensors& inputs, bool is_screen = false) {
  const SharedNorm norm = std::make_shared<const NormRows>(NormCall(settings, inputs));
  std::vector<RowTerm> terms = {
      wide_term(std::bind_front(norm_scale, norm, !is_screen, 0),
                {{"serial fp32 sums", std::bind_front(stepwise_norm, norm, DType::fp32)}})};
  if (path.rounds(Shortcut::intermediates)) terms.push_back(rounded_values(norm, path.storage));
  if (path.rounds(Shortcut::eager_steps)) {
    terms.push_back(eager_term(
        path, std::bind_front(norm_scale, norm, false, format_of(path.storage).smallest_normal()),
        std::bind_front(stepwise_norm, norm, path.storage)));
  }
  for (RowTerm& term : terms) {
    if (is_screen) term.emulations.clear();
  }

  const auto result = [norm](const Rows& rows) {
    return evaluated(norm->call.finish(norm->steps(rows).normalised()));
  };
  Expectations expectations = {
      with_rows_abreast(expect_rows_lazily(signature.output("y"), result, std::move(terms)))};
  if (inputs.find("residual") != nullptr) {
    const auto sums = [norm](const Rows& rows) { return norm->call.input(rows.first, rows.count); };
    const auto size = [sums](const Rows& rows) { return evaluated(sums(rows).abs()); };
    expectations.push_back(
        expect_rows_lazily(signature.output("residual_out"), sums, {wide_term(size, {})}));
  }
  return expectations;
}

}  // namespace

Expectations softmax_expectations(const Case& c, const Tensors& inputs) {
  const auto softmax = read<Softmax>(c);
  const bool log = softmax.log;
  const Remembered<SoftmaxSteps> steps([x = inputs["x"]](const Rows& rows) {
    return SoftmaxSteps(rows_of(x, rows.first, rows.count));
  });
  const auto scale = [&](bool in_fp32, double least) -> Scale {
    return [=](const Rows& rows) {
      const SoftmaxSteps& exact = steps(rows);
      Column shared = Column::Ones(rows.count);
      // x may be scaled by log2(e) first, or have max + log(sum) taken off at once.
      if (in_fp32) shared += sum_scales(exact.exponentials) / exact.sums + exact.maxima.abs() / 2;
      if (log) shared += exact.sums.log();
      const auto moves = finite(exact.shifted()).abs().colwise() + shared;
      if (log) return evaluated(moves);
      return evaluated((moves * floored(least, exact.exponentials)).colwise() *
                       Column(1 / exact.sums));
    };
  };
  const auto stepwise = [&](DType dtype) {
    return [=](const Rows& rows) { return stepwise_softmax(steps(rows), log, dtype); };
  };
  std::vector<RowTerm> terms = {
      wide_term(scale(true, 0), {{"serial fp32 sum", stepwise(DType::fp32)}})};
  if (c.path.rounds(Shortcut::eager_steps))
    terms.push_back(eager_term(c.path, scale(false, format_of(c.path.storage).smallest_normal()),
                               stepwise(c.path.storage)));
  const auto result = [=](const Rows& rows) { return steps(rows).result(log); };
  if (c.path.admits(Shortcut::approximate_functions)) {
    const auto size = [=, n = softmax.n](const Rows& rows) {
      return log ? Matrix(Matrix::Ones(rows.count, n)) : result(rows);
    };
    terms.push_back({"approximate exp and log",
                     narrow,
                     size,
                     rounding_floor(margins::approximate, margins::shared_roundings),
                     {},
                     true});
  }
  return {with_rows_abreast(
      expect_rows_lazily(softmax.signature(c.path).outputs[0], result, std::move(terms)))};
}

Expectations rmsnorm_expectations(const Case& c, const Tensors& inputs) {
  const auto norm = read<RmsNorm>(c);
  return norm_expectations(norm, c.path, norm.signature(c.path), inputs);
}

Expectations layernorm_expectations(const Case& c, const Tensors& inputs) {
  const auto norm = read<LayerNorm>(c);
  return norm_expectations(norm, c.path, norm.signature(c.path), inputs);
}

Expectations layernorm_screen(const Case& c, const Tensors& inputs) {
  if (!is_plain_16_bit(c.path)) return {};
  const auto norm = read<LayerNorm>(c);
  return norm_expectations(norm, c.path, norm.signature(c.path), inputs, true);
}

Expectations glu_expectations(const Case& c, const Tensors& inputs) {
  const auto glu = read<Glu>(c);
  const Format& format = format_of(c.path.storage);
  const Remembered<GluSteps> steps(
      [=](const Rows& rows) { return GluSteps(glu, inputs, rows.first, rows.count); });
  // 1 + erf and 1 + tanh cancel, so an activation errs in proportion to the gate, not to itself.
  const auto of_gate = [&](double least) -> Scale {
    return [=](const Rows& rows) {
      const GluSteps& exact = steps(rows);
      return evaluated(floored(least, exact.gate.abs()) * exact.up.abs());
    };
  };
  const auto with = [&](DType of_gates, DType of_gating, DType of_activation) {
    return [=, activation = glu.activation](const Rows& rows) {
      const GluSteps& exact = steps(rows);
      Matrix result;
      if (of_gates == DType::fp64 && of_gating == DType::fp64) {
        result = in(of_activation, exact.gate * exact.gatings);
      } else {
        const Matrix gate = rounded({of_gates}, exact.gate);
        const Matrix gatings = rounded(
            {of_gating}, of_gates == DType::fp64 ? exact.gatings : gating(activation, gate));
        result = in(of_activation, gate * gatings);
      }
      set(result, result * exact.up);
      return result;
    };
  };
  std::vector<RowTerm> terms = {
      wide_term(of_gate(0), {{"steps in fp32", with(DType::fp32, DType::fp32, DType::fp32)}})};
  if (c.path.rounds(Shortcut::intermediates)) {
    const auto scale = [=, least = format.smallest_normal()](const Rows& rows) {
      const GluSteps& exact = steps(rows);
      return evaluated(floored(least, (exact.gate * exact.gatings).abs()) * exact.up.abs());
    };
    terms.push_back(
        {"rounded activations",
         narrow,
         scale,
         rounding_floor(format.epsilon()),
         {{"rounded before the product", with(DType::fp64, DType::fp64, format.dtype)}}});
  }
  if (c.path.rounds(Shortcut::eager_steps))
    terms.push_back(eager_term(c.path, of_gate(format.smallest_normal()),
                               with(DType::fp64, format.dtype, format.dtype)));
  if (c.path.admits(Shortcut::approximate_functions)) {
    terms.push_back({"approximate activations",
                     narrow,
                     of_gate(format_of(DType::fp16).smallest_normal()),
                     rounding_floor(margins::approximate, margins::shared_roundings),
                     {{"a table of 11 bits", with(DType::tf32, DType::fp64, DType::tf32)},
                      {"a gating of 11 bits", with(DType::fp64, DType::tf32, DType::fp64)}},
                     true});
  }
  const auto result = [=](const Rows& rows) { return evaluated(steps(rows).result()); };
  return {expect_rows_lazily(glu.signature(c.path).outputs[0], result, std::move(terms))};
}

}  // namespace opdiff
