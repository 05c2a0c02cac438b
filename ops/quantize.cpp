#include <opdiff/ops/quantize.h>

#include <opdiff/core/lists.h>

#include <fmt/format.h>

namespace opdiff {
namespace {

std::vector<std::string_view> rounding_names() { return {"none", "up", "floor", "even"}; }

}  // namespace

std::string_view name_of(Quantize::ScaleRounding rounding) {
  return rounding_names()[static_cast<std::size_t>(rounding)];
}

DType Quantize::code_dtype() const {
  return format.value_or(scaling == Scaling::nvfp4 ? DType::e2m1 : DType::e4m3fn);
}

double Quantize::largest_code() const {
  return max_code.value_or(format_of(code_dtype()).largest());
}

bool Quantize::scales_are_powers() const {
  return scaling == Scaling::mx || scale_format == ScaleFormat::ue8m0;
}

Quantize::ScaleRounding Quantize::rounding() const {
  if (scale_rounding != ScaleRounding::usual) return scale_rounding;
  return scaling == Scaling::mx ? ScaleRounding::floor : ScaleRounding::up;
}

Shape Quantize::block() const {
  if (scaling == Scaling::tensor) return {rows, n};
  return {scaling == Scaling::block ? block_rows : 1, run_of(scaling, n, block_size)};
}

Shape Quantize::grid() const {
  const Shape sides = block();
  return {ceil_div(rows, sides[0]), ceil_div(n, sides[1])};
}

std::string_view Quantize::batch_size() const {
  return static_scale || (scaling != Scaling::tensor && block()[0] == 1) ? "rows" : "";
}

std::vector<Field> Quantize::fields() {
  std::vector<DType> formats = fp8_formats();
  formats.push_back(DType::e2m1);
  return fields_with(
      {field("format", format, "of the codes, if not e4m3fn (e2m1 for nvfp4)", formats),
       adding({"global_scale"},
              choice_field("scaling", scaling, scaling_names(),
                           "what shares a scale; nvfp4 adds fp32 global_scale[1]")),
       field("block_rows", block_rows, 1, "the height of a block, for scaling=block"),
       field("block_size", block_size, 1, "its width"),
       choice_field("scale_format", scale_format, {"fp32", "ue8m0"},
                    "ue8m0 makes fp32 scales powers of two"),
       choice_field("scale_rounding", scale_rounding, rounding_names(),
                    "to a power of two, if not floor for mx and up otherwise"),
       field("amax_floor", amax_floor, "a block's largest magnitude counts as at least this"),
       field("max_code", max_code, "the largest code used, if not the format's"),
       shown_by_inputs(adding({"scale"}, field("static_scale", static_scale,
                                               "adds fp32 scale[1], and returns codes alone")))});
}

void Quantize::validate(const Path& /*path*/) const {
  if (scaling == Scaling::none) throw UsageError("quantize needs a scaling other than none");
  if (code_dtype() == DType::e2m1 && n % 2 != 0)
    throw UsageError(fmt::format("quantize packs e2m1 in pairs, so n must be even, not {}", n));
  if (scaling == Scaling::nvfp4 && (code_dtype() != DType::e2m1 || scales_are_powers()))
    throw UsageError("scaling=nvfp4 has e2m1 codes and e4m3fn scales");
  if (static_scale && scaling != Scaling::tensor)
    throw UsageError("quantize needs scaling=tensor for static_scale=true");
  if (scale_rounding != ScaleRounding::usual && !scales_are_powers())
    throw UsageError("quantize needs scaling=mx or scale_format=ue8m0 for a scale_rounding");
  if (amax_floor < 0) throw UsageError("quantize needs an amax_floor of 0 or more");
  const double most = format_of(code_dtype()).largest();
  if (largest_code() < 1 || largest_code() > most)
    throw UsageError(
        fmt::format("quantize needs a max_code from 1 to {}, not {}", most, largest_code()));
}

Signature Quantize::signature(const Path& path) const {
  Signature result{{matrix("x", path.storage, 1)}, {matrix("codes", code_dtype(), 2)}};
  if (TensorSpec& codes = result.outputs[0]; codes.dtype == DType::e2m1) {
    codes.dtype = DType::uint8;
    codes.shape[1] /= 2;
    codes.sizes[1] = "half_n";
  }
  const auto lone = [](const char* tensor) {
    return auxiliary_spec(tensor, DType::fp32, {1}, {"scale"});
  };
  if (scaling == Scaling::nvfp4) result.inputs.push_back(lone("global_scale"));
  if (static_scale) {
    result.inputs.push_back(lone("scale"));
  } else if (scaling == Scaling::tensor) {
    result.outputs.push_back(lone("scales"));
  } else {
    result.outputs.push_back(
        auxiliary_spec("scales", scale_dtype_of(scaling), grid(),
                       {block()[0] == 1 ? "rows" : "block_of_rows", "block_of_n"}));
  }
  return result;
}

void Quantize::infer(const Tensors& inputs, std::size_t /*results*/) {
  static_scale = inputs.find("scale") != nullptr;
  if (inputs.find("global_scale") != nullptr) scaling = Scaling::nvfp4;
}

void Quantize::resolve(Arguments& arguments) const {
  find_named(arguments.all, "format")->value = code_dtype();
  if (scales_are_powers())
    find_named(arguments.all, "scale_rounding")->value = std::string(name_of(rounding()));
}

void Quantize::count(const Tensors& /*inputs*/, Work& work) const {
  work.operations = (static_scale ? 1 : 2) * static_cast<double>(rows * n);
}

}  // namespace opdiff
