#include <opdiff/reference/product.h>

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "opdiff/reference/product.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/cache_control.h>
#include <hwy/highway.h>
#include <opdiff/core/lanes.h>

HWY_BEFORE_NAMESPACE();
namespace opdiff::HWY_NAMESPACE {
namespace {

/// A panel is this many columns of b, row after row.
template <class T>
constexpr Index panel = Panels::panel_bytes / sizeof(T);

/// A tile of the result is held in registers: six rows of as many vectors as there is room for.
constexpr Index tile_rows = 6;
constexpr Index tile_vectors = HWY_MAX_BYTES == 64 ? 4 : 2;

template <class T>
void pack_as(const Strided<const double> b, T* elements) {
  const auto place = [&](Index row, Index first) {
    return elements + (first * b.rows) + (row * panel<T>);
  };
  if (const Index rest = b.columns % panel<T>; rest != 0)
    std::fill_n(place(0, b.columns - rest), b.rows * panel<T>, 0);
  constexpr Index band = 8;  // a line of the cache, if b is transposed
  for (Index top = 0; top < b.rows; top += band) {
    const Index rows = std::min(band, b.rows - top);
    for (Index first = 0; first < b.columns; first += panel<T>) {
      const Index count = std::min(panel<T>, b.columns - first);
      const double* from = b.data + (top * b.row_step) + (first * b.column_step);
      T* HWY_RESTRICT to = place(top, first);
      if (b.column_step == 1 && count == panel<T>) {
        for (Index i = 0; i < rows; ++i) {
          for (Index j = 0; j < panel<T>; ++j)
            to[(i * panel<T>)+j] = static_cast<T>(from[(i * b.row_step) + j]);
        }
        continue;
      }
      for (Index j = 0; j < count; ++j) {
        for (Index i = 0; i < rows; ++i)
          to[(i * panel<T>)+j] = static_cast<T>(from[(i * b.row_step) + (j * b.column_step)]);
      }
    }
  }
}

/// Adds the tile's columns from `skipped` on to c, as many as that has.
template <Index Rows, Index Vectors, class T>
HWY_NOINLINE void add_tile(const T* a, Index a_step, const T* b, Index depth, Index skipped,
                           const Strided<double> c) {
  const hn::ScalableTag<T> d;
  constexpr Index lanes = hn::MaxLanes(d);
  constexpr Index width = Vectors * lanes;
  std::array<hn::Vec<decltype(d)>, Rows * Vectors> sums;
  for (auto& sum : sums) sum = hn::Zero(d);
  for (Index i = 0; i < Rows; ++i) {
    for (Index j = 0; j < c.columns; j += 8) hwy::Prefetch(c.data + (i * c.row_step) + j);
  }
  for (Index t = 0; t < depth; ++t) {
    std::array<hn::Vec<decltype(d)>, Vectors> row;
#pragma GCC unroll 4
    for (Index v = 0; v < Vectors; ++v) row[v] = hn::Load(d, b + (t * panel<T>)+(v * lanes));
#pragma GCC unroll 6
    for (Index i = 0; i < Rows; ++i) {
      const auto factor = hn::Set(d, a[(i * a_step) + t]);
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v)
        sums[(i * Vectors) + v] = hn::MulAdd(factor, row[v], sums[(i * Vectors) + v]);
    }
  }
  HWY_ALIGN std::array<T, Rows * width> tile;
#pragma GCC unroll 24
  for (Index v = 0; v < Rows * Vectors; ++v) hn::Store(sums[v], d, &tile[v * lanes]);
  for (Index i = 0; i < Rows; ++i) {
    double* HWY_RESTRICT row = c.data + (i * c.row_step);
    for (Index j = 0; j < c.columns; ++j) row[j] += tile[(i * width) + skipped + j];
  }
}

/// A few rows of a, and one chain of terms. `b` points at that chain's row of the first panel.
template <Index Rows, class T>
void add_rows(const double* a, Index a_step, const T* b, Index b_rows, Index depth,
              Index first_column, const Strided<double>& c) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<T>());
  HWY_ALIGN std::array<T, Rows * Panels::chain> left;
  for (Index i = 0; i < Rows; ++i) {
    for (Index t = 0; t < depth; ++t)
      left[(i * Panels::chain) + t] = static_cast<T>(a[(i * a_step) + t]);
  }
  for (Index done = 0; done < c.columns;) {
    const Index column = first_column + done;
    const bool is_wide =
        column % (tile_vectors * lanes) == 0 && c.columns - done > tile_vectors / 2 * lanes;
    const Index skipped = column % lanes;
    const Index count =
        std::min((is_wide ? tile_vectors * lanes : lanes) - skipped, c.columns - done);
    const Index within = column % panel<T>;
    (is_wide ? add_tile<Rows, tile_vectors, T>
             : add_tile<Rows, 1, T>)(left.data(), Panels::chain,
                                     b + ((column - within) * b_rows) + within - skipped, depth,
                                     skipped, {c.data + done, Rows, count, c.row_step});
    done += count;
  }
}

template <class T>
void multiply_as(const Strided<const double>& a, const T* b, Index b_rows, Index first_column,
                 const Strided<double>& c) {
  constexpr Index block = 8 * panel<T>;  // 512 KB of b stay in the second-level cache
  for (Index left = 0; left < c.columns; left += block) {
    for (Index start = 0; start < a.columns; start += Panels::chain) {
      for (Index top = 0; top < a.rows;) {
        const Index rows = std::clamp<Index>((a.rows - top) / 2 * 2, 1, tile_rows);
        auto* function = rows == 1 ? add_rows<1, T> : add_rows<2, T>;
        if (rows > 2) function = rows == 4 ? add_rows<4, T> : add_rows<tile_rows, T>;
        function(a.data + (top * a.row_step) + start, a.row_step, b + (start * panel<T>), b_rows,
                 std::min(Panels::chain, a.columns - start), first_column + left,
                 {c.data + (top * c.row_step) + left, rows, std::min(block, c.columns - left),
                  c.row_step});
        top += rows;
      }
    }
  }
}

void pack(const Strided<const double>& b, DType precision, void* elements) {
  if (precision == DType::fp32) {
    pack_as(b, static_cast<float*>(elements));
  } else {
    pack_as(b, static_cast<double*>(elements));
  }
}

void multiply_panels(const Strided<const double>& a, DType precision, const void* b, Index b_rows,
                     Index first_column, const Strided<double>& c) {
  if (precision == DType::fp32) {
    multiply_as(a, static_cast<const float*>(b), b_rows, first_column, c);
  } else {
    multiply_as(a, static_cast<const double*>(b), b_rows, first_column, c);
  }
}

}  // namespace
}  // namespace opdiff::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace opdiff {

HWY_EXPORT(pack);
HWY_EXPORT(multiply_panels);

Panels::Panels(const Strided<const double>& b, DType precision)
    : precision_(precision),
      rows_(b.rows),
      columns_(b.columns),
      elements_(b.rows * ceil_div(b.columns * static_cast<Index>(size_of(precision)), panel_bytes) *
                panel_bytes) {
  HWY_DYNAMIC_DISPATCH(pack)(b, precision, elements_.data());
}

void Panels::multiply_add(const Strided<const double>& a, Index first_row, Index first_column,
                          const Strided<double>& c) const {
  HWY_DYNAMIC_DISPATCH(multiply_panels)
  (a, precision_, elements_.data() + (first_row * panel_bytes), rows_, first_column, c);
}

}  // namespace opdiff
#endif
