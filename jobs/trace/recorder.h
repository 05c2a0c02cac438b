// Writes a trace for `opdiff trace` from any engine. It is C++17, and needs no library.
//
//   opdiff::TraceRecorder trace("target.safetensors");
//   trace.step(tokens.data(), tokens.size());
//   trace.add("layer0", "F32", {n_tokens, n_channels}, host_pointer);
//   trace.close();
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace opdiff {

/// Tensors go to disk as they come. Errors are thrown as `std::runtime_error`. For one thread.
class TraceRecorder {
 public:
  explicit TraceRecorder(std::string path)
      : path_(std::move(path)), spool_(open(path_ + ".partial", "w+b")) {
    std::remove((path_ + ".partial").c_str());  // it lives on until it is closed
  }

  /// Begins a step: one call of the model, on these tokens.
  template <class Token>
  void step(const Token* tokens, std::size_t count) {
    steps_.emplace_back();
    counts_.clear();
    const std::vector<std::int64_t> wide(tokens, tokens + count);
    add("tokens", "I64", {static_cast<std::int64_t>(count)}, wide.data());
  }

  /// `data` is contiguous on the host, with the last axis of `shape` innermost. `dtype` is F64,
  /// F32, BF16, F16, F8_E4M3, F8_E5M2, I64 or I32. A name that the step has already gets #2, #3 and
  /// so on.
  void add(std::string name, const std::string& dtype, const std::vector<std::int64_t>& shape,
           const void* data) {
    static const std::map<std::string, std::size_t> widths = {
        {"F64", 8}, {"F32", 4}, {"BF16", 2},    {"F16", 2},
        {"I64", 8}, {"I32", 4}, {"F8_E4M3", 1}, {"F8_E5M2", 1}};
    if (!spool_ || steps_.empty()) fail(name + " comes before the first step, or after close");
    if (widths.count(dtype) == 0) fail(name + " has the unknown dtype " + dtype);
    std::size_t bytes = widths.at(dtype);
    std::string sizes;
    for (const std::int64_t size : shape) {
      if (size < 0) fail(name + " has a negative size");
      bytes *= size;
      append(sizes, std::to_string(size));
    }
    write(spool_.get(), data, bytes);
    if (const int count = ++counts_[name]; count > 1) name += '#' + std::to_string(count);
    append(steps_.back(), R"({"name":)" + quoted(name) + '}');
    header_ += ',' + quoted(std::to_string(steps_.size() - 1) + '/' + name) + R"(:{"dtype":")" +
               dtype + R"(","shape":[)" + sizes + R"(],"data_offsets":[)" + std::to_string(size_) +
               ',' + std::to_string(size_ + bytes) + "]}";
    size_ += bytes;
  }

  /// Writes the file. Without it, nothing is written, and an older file stays.
  void close() {
    if (!spool_ || steps_.empty()) fail("nothing was recorded");
    std::string steps;
    for (const std::string& step : steps_) append(steps, '[' + step + ']');
    std::string header = R"({"__metadata__":{"format":"opdiff-trace","version":"1","steps":)" +
                         quoted('[' + steps + ']') + '}' + header_ + '}';
    header.append(-header.size() % 8, ' ');
    const std::uint64_t length = header.size();
    const std::string partial = path_ + ".partial";
    File file = open(partial, "wb");
    write(file.get(), &length, sizeof length);
    write(file.get(), header.data(), length);
    std::vector<char> piece(1 << 20);
    require(std::fseek(spool_.get(), 0, SEEK_SET) == 0);
    for (std::size_t left = size_; left > 0; left -= piece.size()) {
      if (left < piece.size()) piece.resize(left);
      require(std::fread(piece.data(), 1, piece.size(), spool_.get()) == piece.size());
      write(file.get(), piece.data(), piece.size());
    }
    require(std::fclose(file.release()) == 0 && std::rename(partial.c_str(), path_.c_str()) == 0);
    spool_.reset();
  }

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  [[noreturn]] void fail(const std::string& cause) const {
    throw std::runtime_error("cannot record '" + path_ + "': " + cause);
  }
  void require(bool worked) const {
    if (!worked) fail(std::strerror(errno));
  }
  [[nodiscard]] File open(const std::string& path, const char* mode) const {
    File file(std::fopen(path.c_str(), mode), std::fclose);
    require(file != nullptr);
    return file;
  }
  void write(std::FILE* file, const void* data, std::size_t bytes) const {
    require(bytes == 0 || std::fwrite(data, 1, bytes, file) == bytes);
  }

  static void append(std::string& list, const std::string& item) {
    list += (list.empty() ? "" : ",") + item;
  }
  static std::string quoted(const std::string& text) {
    std::string json = "\"";
    for (const char letter : text) {
      if (letter == '"' || letter == '\\') json += '\\';
      json += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
    return json + '"';
  }

  std::string path_;
  File spool_;
  std::size_t size_ = 0;
  std::string header_;
  std::vector<std::string> steps_;
  std::map<std::string, int> counts_;
};

}  // namespace opdiff
