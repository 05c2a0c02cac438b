#include <opdiff/tolerance/rowwise.h>

#include <opdiff/reference/rowwise.h>
#include <opdiff/tolerance/margins.h>
#include <opdiff/tolerance/row_terms.h>
#include <opdiff/tolerance/rows.h>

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

/// With every step rounded to `dtype`, but for the running sum.
Matrix stepwise_softmax(const SoftmaxSteps& exact, bool log, DType dtype) {
  const Matrix shifted = rounded({dtype}, exact.shifted);
  const Matrix exponentials = rounded({dtype}, shifted.max(-300).exp());
  const Column sums = rounded_column(dtype, serial_sums(exponentials));
  if (log) return shifted.colwise() - rounded_column(dtype, sums.log());
  return exponentials.colwise() / sums;
}

Matrix stepwise_norm(const NormSteps& exact, bool centres, double eps, DType dtype) {
  const auto n = static_cast<double>(exact.input.cols());
  Matrix centred = rounded({dtype}, exact.input);
  if (centres)
    centred = rounded({dtype}, centred.colwise() - rounded_column(dtype, serial_sums(centred) / n));
  // Squares leave fp16's range early, and no sound kernel holds them in it.
  const DType wide = dtype == DType::fp16 ? DType::tf32 : dtype;
  const Column variances = rounded_column(wide, serial_sums(rounded({wide}, centred.square())) / n);
  const Matrix normalised =
      rounded({dtype}, centred.colwise() *
                           rounded_column(wide, 1 / rounded_column(wide, variances + eps).sqrt()));
  return rounded({dtype}, normalised.rowwise() * exact.weight.row(0)).rowwise() + exact.bias.row(0);
}

/// The roundings of single elements that the plain paths admit.
RowTerm rounded_values(const Path& path, bool centres, bool has_residual, double eps,
                       const Remembered<NormSteps>& steps) {
  const Format& format = format_of(path.storage);
  const DType dtype = path.storage;
  const auto scale = [=, &format](const Rows& rows) -> Matrix {
    const NormSteps& exact = steps(rows);
    const Matrix weighted = at_least(format.smallest_normal(), exact.normalised().abs()).rowwise() *
                            exact.weight.row(0).abs();
    // Before a bias, the product is rounded too.
    return at_least(centres ? format.smallest_normal() : 0, weighted);
  };
  RowTerm term{"rounded normalised values", narrow, scale, rounding_floor(format.epsilon())};
  term.emulations.push_back(
      {"rounded before the weight", [=](const Rows& rows) {
         const NormSteps& exact = steps(rows);
         const Matrix normalised = rounded({dtype}, exact.normalised());
         if (!centres) return exact.finish(normalised);
         return Matrix(rounded({dtype}, normalised.rowwise() * exact.weight.row(0)).rowwise() +
                       exact.bias.row(0));
       }});
  if (!has_residual) return term;
  // A few large sums decide the norm, so their rounding can move a whole row.
  for (const bool twice : {false, true}) {
    term.emulations.push_back(
        {twice ? "the sum rounded too" : "the sum rounded", [=](const Rows& rows) {
           const NormSteps& exact = steps(rows);
           const Matrix sums = rounded({dtype}, exact.input);
           const Matrix normalised =
               sums.colwise() / Column((sums.square().rowwise().mean() + eps).sqrt());
           return exact.finish(rounded({twice ? dtype : DType::fp64}, normalised));
         }});
  }
  term.emulations.push_back(
      {"the sum rounded after its square", [=](const Rows& rows) {
         const NormSteps& exact = steps(rows);
         return exact.finish(
             rounded({dtype}, rounded({dtype}, exact.input).colwise() * exact.inverse_roots));
       }});
  return term;
}

Expectations norm_expectations(const Norm& norm, const Path& path, const Signature& signature,
                               const Tensors& inputs, const Tensors& reference) {
  const bool centres = inputs.find("bias") != nullptr;
  const bool has_residual = inputs.find("residual") != nullptr;
  const auto n = static_cast<double>(norm.n);
  const Remembered<NormSteps> steps(
      [&](const Rows& rows) { return NormSteps(norm, inputs, rows.first, rows.count); });
  // `in_fp32` adds the errors of long sums.
  const auto scale = [&](bool in_fp32, double least) -> Scale {
    return [=](const Rows& rows) -> Matrix {
      const NormSteps& exact = steps(rows);
      Matrix moves = exact.input.abs();
      if (in_fp32) {
        const Column of_variance =
            sum_scales(exact.centred.square()) / n * exact.inverse_roots.square() / 2;
        moves += exact.centred.abs().colwise() * of_variance;
      }
      if (centres) moves.colwise() += Column(exact.input.square().rowwise().mean().sqrt());
      if (centres && in_fp32) moves.colwise() += mean_scales(exact.input);
      moves = at_least(least, moves.colwise() * exact.inverse_roots);
      return at_least(least, moves.rowwise() * exact.weight.row(0).abs()).rowwise() +
             exact.bias.row(0).abs();
    };
  };
  const auto in = [&](DType dtype) {
    return [=, &norm](const Rows& rows) {
      return stepwise_norm(steps(rows), centres, norm.eps, dtype);
    };
  };
  std::vector<RowTerm> terms = {wide_term(scale(true, 0), {{"serial fp32 sums", in(DType::fp32)}})};
  if (path.rounds(Shortcut::intermediates))
    terms.push_back(rounded_values(path, centres, has_residual, norm.eps, steps));
  if (path.rounds(Shortcut::eager_steps))
    terms.push_back(eager_term(path, scale(false, format_of(path.storage).smallest_normal()),
                               in(path.storage)));

  Expectations expectations = {expect_rows(signature.output("y"), reference["y"], terms)};
  if (has_residual) {
    const Tensor& sums = reference["residual_out"];
    const auto size = [&](const Rows& rows) -> Matrix { return rows.of(as_matrix(sums)).abs(); };
    expectations.push_back(
        expect_rows(signature.output("residual_out"), sums, {wide_term(size, {})}));
  }
  return expectations;
}

}  // namespace

Expectations softmax_expectations(const Case& c, const Tensors& inputs) {
  const auto softmax = read<Softmax>(c);
  const Remembered<SoftmaxSteps> steps(
      [&](const Rows& rows) { return SoftmaxSteps(rows_of(inputs["x"], rows.first, rows.count)); });
  const auto scale = [&](bool in_fp32, double least) -> Scale {
    return [=, log = softmax.log](const Rows& rows) -> Matrix {
      const SoftmaxSteps& exact = steps(rows);
      Matrix moves = 1 + finite_part(exact.shifted).abs();
      // x may be scaled by log2(e) first, or have max + log(sum) taken off at once.
      if (in_fp32)
        moves.colwise() +=
            Column(sum_scales(exact.exponentials) / exact.sums + exact.maxima.abs() / 2);
      if (log) return moves.colwise() + Column(exact.sums.log());
      return (moves * at_least(least, exact.exponentials)).colwise() / exact.sums;
    };
  };
  const auto in = [&](DType dtype) {
    return [=, log = softmax.log](const Rows& rows) {
      return stepwise_softmax(steps(rows), log, dtype);
    };
  };
  std::vector<RowTerm> terms = {wide_term(scale(true, 0), {{"serial fp32 sum", in(DType::fp32)}})};
  if (c.path.rounds(Shortcut::eager_steps))
    terms.push_back(eager_term(c.path, scale(false, format_of(c.path.storage).smallest_normal()),
                               in(c.path.storage)));
  const Tensor reference = softmax_reference(c, inputs)["y"];
  if (c.path.admits(Shortcut::approximate_functions)) {
    const auto size = [&](const Rows& rows) -> Matrix {
      return softmax.log ? Matrix(Matrix::Ones(rows.count, softmax.n))
                         : rows.of(as_matrix(reference));
    };
    terms.push_back({"approximate exp and log",
                     narrow,
                     size,
                     rounding_floor(margins::approximate, margins::shared_roundings),
                     {},
                     true});
  }
  return {expect_rows(softmax.signature(c.path).outputs[0], reference, terms)};
}

Expectations rmsnorm_expectations(const Case& c, const Tensors& inputs) {
  const auto norm = read<RmsNorm>(c);
  return norm_expectations(norm, c.path, norm.signature(c.path), inputs,
                           rmsnorm_reference(c, inputs));
}

Expectations layernorm_expectations(const Case& c, const Tensors& inputs) {
  const auto norm = read<LayerNorm>(c);
  return norm_expectations(norm, c.path, norm.signature(c.path), inputs,
                           layernorm_reference(c, inputs));
}

Expectations glu_expectations(const Case& c, const Tensors& inputs) {
  const auto glu = read<Glu>(c);
  const Tensor reference = glu_reference(c, inputs)["y"];
  const Format& format = format_of(c.path.storage);
  const Remembered<GluOperands> operands(
      [&](const Rows& rows) { return GluOperands(glu, inputs, rows.first, rows.count); });
  // 1 + erf and 1 + tanh cancel, so an activation errs in proportion to the gate, not to itself.
  const auto of_gate = [&](double least) -> Scale {
    return [=](const Rows& rows) -> Matrix {
      const GluOperands& own = operands(rows);
      return at_least(least, own.gate.abs()) * own.up.abs();
    };
  };
  const auto with = [&](DType of_gates, DType of_gating, DType of_activation) {
    return [=, &glu](const Rows& rows) -> Matrix {
      const GluOperands& own = operands(rows);
      const Matrix gate = rounded({of_gates}, own.gate);
      return rounded({of_activation}, gate * rounded({of_gating}, gating(glu.activation, gate))) *
             own.up;
    };
  };
  std::vector<RowTerm> terms = {
      wide_term(of_gate(0), {{"steps in fp32", with(DType::fp32, DType::fp32, DType::fp32)}})};
  if (c.path.rounds(Shortcut::intermediates)) {
    const auto scale = [&](const Rows& rows) -> Matrix {
      const Matrix size = rows.of(as_matrix(reference)).abs();
      return size.max((size * 0x1p500).min(format.smallest_normal() * operands(rows).up.abs()));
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
  return {expect_rows(glu.signature(c.path).outputs[0], reference, terms)};
}

}  // namespace opdiff
