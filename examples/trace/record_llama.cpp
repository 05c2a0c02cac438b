// Records llama.cpp through its eval callback. Each line of TOKENS is one prompt, as numbers.
// usage: record_llama MODEL.gguf TOKENS TRACE [ROPE_BASE]
#include <opdiff/jobs/trace/recorder.h>

#include <ggml-backend.h>
#include <llama-cpp.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

namespace {

/// llama.cpp asks first whether a node is wanted, and calls again once it is computed.
bool on_node(ggml_tensor* node, bool is_question, void* recorder) {
  const bool is_wanted = node->type == GGML_TYPE_F32 && ggml_is_contiguous(node) &&
                         std::strchr(node->name, ' ') == nullptr &&  // a view, as "v-0 (permuted)"
                         std::strncmp(node->name, "node_", 5) != 0;  // one that has no name
  if (is_question) return is_wanted;
  std::vector<char> values(ggml_nbytes(node));
  ggml_backend_tensor_get(node, values.data(), 0, values.size());
  // ggml lists the innermost axis first.
  static_cast<opdiff::TraceRecorder*>(recorder)->add(
      node->name, "F32", {node->ne[2] * node->ne[3], node->ne[1], node->ne[0]}, values.data());
  return true;
}

void record(const char* model_file, const char* token_file, const char* path, float rope_base) {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  llama_backend_init();
  const llama_model_ptr model(llama_model_load_from_file(model_file, llama_model_default_params()));
  std::ifstream lines(token_file);
  if (!model || !lines) throw std::runtime_error("cannot read the model, or the tokens");

  opdiff::TraceRecorder trace(path);
  llama_context_params parameters = llama_context_default_params();
  parameters.cb_eval = on_node;
  parameters.cb_eval_user_data = &trace;
  parameters.n_threads = parameters.n_threads_batch = 1;
  parameters.rope_freq_base = rope_base;
  const llama_context_ptr context(llama_init_from_model(model.get(), parameters));
  if (!context) throw std::runtime_error("cannot make a context");

  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::vector<llama_token> tokens(std::istream_iterator<llama_token>(words), {});
    if (tokens.size() > llama_n_ubatch(context.get()))
      throw std::runtime_error("a prompt is too long for one pass");
    // Unless every position's logits are asked for, the last layer leaves the others out.
    std::vector<std::int8_t> wanted(tokens.size(), 1);
    llama_batch batch = llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()));
    batch.logits = wanted.data();
    llama_memory_clear(llama_get_memory(context.get()), true);
    trace.step(tokens.data(), tokens.size());
    if (llama_decode(context.get(), batch) != 0) throw std::runtime_error("cannot decode: " + line);
  }
  trace.close();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 4) throw std::runtime_error("usage: record_llama MODEL.gguf TOKENS TRACE [ROPE_BASE]");
  record(argv[1], argv[2], argv[3], argc > 4 ? std::stof(argv[4]) : 0);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
