// The slips of a model's own rotary code, which no option of the operator can express.
#include <opdiff/core/lists.h>
#include <opdiff/core/values.h>
#include <opdiff/jobs/trace/calls.h>
#include <opdiff/jobs/trace/measure.h>

#include <fmt/format.h>

#include <complex>

namespace opdiff::trace {
namespace {

using Turn = std::complex<double>;

/// Where the two channels of each pair lie.
struct Pairing {
  bool is_half;
  Index pairs;

  [[nodiscard]] Index channel(Index pair, Index member) const {
    return is_half ? pair + (member * pairs) : (2 * pair) + member;
  }
  [[nodiscard]] Index pair_of(Index channel) const {
    return is_half ? channel % pairs : channel / 2;
  }
  [[nodiscard]] const char* name() const { return is_half ? "half" : "interleaved"; }
};

class Rotation {
 public:
  Rotation(const Sample& sample, double noise)
      : result_(sample.result),
        noise_(noise),
        x_(read_values(sample.inputs["x"])),
        y_(read_values(sample.result)),
        cos_(read_values(sample.inputs["cos"])),
        sin_(read_values(sample.inputs["sin"])),
        pairs_(sample.inputs["cos"].shape[1]),
        dim_(result_.shape[2]) {}

  /// Whether the result is x with those partners, tables laid out so, and that order at the end.
  /// Each pair is turned by `extra` besides.
  [[nodiscard]] bool is(Pairing partners, Pairing tables, Pairing order,
                        const std::vector<Turn>& extra) const {
    std::vector<double> y = x_;
    for (Index head = 0; head < std::ssize(x_) / dim_; ++head) {
      for (Index pair = 0; pair < pairs_; ++pair) {
        for (const Index member : {0, 1}) {
          const Index column = tables.pair_of(partners.channel(pair, member));
          const Turn turned = pair_in(x_, head, partners, pair) * turn(head, column) * extra[pair];
          y[(head * dim_) + order.channel(pair, member)] =
              member == 0 ? turned.real() : turned.imag();
        }
      }
    }
    return fits(y);
  }

  [[nodiscard]] bool is_unturned() const { return fits(x_); }

  /// The turn of each pair beyond the right one, over all tokens and heads.
  [[nodiscard]] std::vector<Turn> extra_turns(Pairing own) const {
    std::vector<Turn> extra(pairs_);
    for (Index pair = 0; pair < pairs_; ++pair) {
      for (Index head = 0; head < std::ssize(x_) / dim_; ++head) {
        extra[pair] += pair_in(y_, head, own, pair) *
                       std::conj(pair_in(x_, head, own, pair) * turn(head, pair));
      }
      extra[pair] = std::polar(1.0, std::arg(extra[pair]));
    }
    return extra;
  }

 private:
  [[nodiscard]] Turn pair_in(const std::vector<double>& all, Index head, Pairing pairing,
                             Index pair) const {
    return {all[(head * dim_) + pairing.channel(pair, 0)],
            all[(head * dim_) + pairing.channel(pair, 1)]};
  }
  [[nodiscard]] Turn turn(Index head, Index column) const {
    const Index at = (head / result_.shape[1] * pairs_) + column;
    return {cos_[at], sin_[at]};
  }
  [[nodiscard]] bool fits(const std::vector<double>& y) const {
    return measure(make_tensor(DType::fp64, result_.shape, y), result_, dim_).worst() < noise_;
  }

  Tensor result_;
  double noise_;
  std::vector<double> x_;
  std::vector<double> y_;
  std::vector<double> cos_;
  std::vector<double> sin_;
  Index pairs_;
  Index dim_;
};

}  // namespace

std::optional<Account> rotary_slip(const Sample& sample, const Settings& options, double noise) {
  const Setting* stated = find_named(options, "pairing");
  if (stated == nullptr || sample.inputs.find("cos") == nullptr) return {};
  const Rotation rotation(sample, noise);
  const Pairing own{stated->value == "half", sample.inputs["cos"].shape[1]};
  const Pairing other{!own.is_half, own.pairs};
  const std::vector<Turn> none(own.pairs, 1);
  if (rotation.is_unturned()) return Account{Kind::formula, "is not rotated at all"};
  for (const auto& [partners, tables] : {std::pair(other, own), {own, other}}) {
    if (!rotation.is(partners, tables, partners, none)) continue;
    return Account{Kind::pairing, fmt::format("has {} pairing, with tables laid out for {} pairing",
                                              partners.name(), tables.name())};
  }
  if (rotation.is(other, other, own, none)) {
    return Account{Kind::pairing,
                   fmt::format("is made from {} pairs, where the reference has {} pairing",
                               other.name(), own.name())};
  }
  if (rotation.is(own, own, other, none))
    return Account{Kind::pairing, fmt::format("is stored as for {} pairing", other.name())};
  const std::vector<Turn> extra = rotation.extra_turns(own);
  if (!rotation.is(own, own, own, extra)) return {};
  return Account{
      Kind::offset,
      fmt::format("has all its positions shifted: the fastest pair turns {:+.2f} radians "
                  "more than it should",
                  std::arg(extra[0]))};
}

}  // namespace opdiff::trace
