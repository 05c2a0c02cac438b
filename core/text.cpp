#include <opdiff/core/text.h>

#include <opdiff/core/errors.h>
#include <opdiff/core/lists.h>

#include <iconv.h>
#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <optional>

namespace opdiff {
namespace {

const utf8proc_uint8_t* codes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

/// Of the first character; negative if that is not UTF-8.
std::ptrdiff_t length_of(std::string_view bytes) {
  if (*codes_of(bytes) < 0x80) return 1;
  utf8proc_int32_t code = 0;
  return utf8proc_iterate(codes_of(bytes), std::ssize(bytes), &code);
}

std::optional<std::string> to_utf8(const char* encoding, std::string& bytes) {
  std::string text(3 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t left = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  iconv(converter, &in, &left, &out, &room);
  iconv_close(converter);
  if (left > 0) return {};
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t found = 0; (found = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

bool is_utf8(std::string_view bytes) {
  for (std::ptrdiff_t length = 0; !bytes.empty(); bytes.remove_prefix(length)) {
    length = length_of(bytes);
    if (length < 0) return false;
  }
  return true;
}

bool is_text(std::string_view bytes) {
  return bytes.find('\0') == std::string_view::npos && is_utf8(bytes);
}

std::string from_utf16(std::string bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) return bytes;
  std::optional<std::string> text = to_utf8("UTF-16", bytes);
  if (!text) throw UsageError("it is broken UTF-16");
  return std::move(*text);
}

std::string from_windows(std::string bytes) {
  bool is_ascii = true;
  for (std::string_view rest = bytes; !rest.empty(); rest.remove_prefix(1)) {
    const std::ptrdiff_t length = length_of(rest);
    if (length > 1) return bytes;
    is_ascii &= length == 1;
  }
  return is_ascii ? bytes : to_utf8("WINDOWS-1252", bytes).value_or(bytes);
}

std::string folded(const std::string& text) {
  // The library takes quadratic time on a long run of accents.
  constexpr std::size_t longest = 1000;
  if (text.size() > longest || !is_text(text)) return lower_case(text);
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> codes(
      utf8proc_NFKC_Casefold(codes_of(text)), std::free);
  return codes ? reinterpret_cast<const char*>(codes.get()) : lower_case(text);
}

}  // namespace opdiff
