/* The interface of a plugin, for `opdiff run --target ./libmine.so`. Nothing is linked.
 * It is C99; docs/plugins.md explains it. A later version only appends to these structs. */
#ifndef OPDIFF_PLUGIN_H
#define OPDIFF_PLUGIN_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-bool-conversion) */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDIFF_PLUGIN_VERSION 1

/* What a kernel returns. Any other value is an error, and fails the case. */
#define OPDIFF_OK 0
#define OPDIFF_UNSUPPORTED (-1000)

/* In host memory, with its axes in the order that the kernel stated. */
typedef struct opdiff_tensor {
  const char* name;
  const char* dtype; /* "fp32", "bf16", "fp16", "e4m3fn", "int64", ... */
  void* data;
  int64_t rank;
  const int64_t* shape;
  const int64_t* strides; /* in elements */
} opdiff_tensor;

/* A size or an option. */
typedef struct opdiff_argument {
  const char* name;
  const char* text; /* as a case spells it: "64", "true", "top_left", "none" */
  double number;    /* 0 for none and false, and 1 for true or any other word */
} opdiff_argument;

typedef struct opdiff_call {
  const char* op;
  const char* path;
  const char* text; /* the whole case */
  int64_t input_count;
  const opdiff_tensor* const* inputs;
  int64_t output_count;
  const opdiff_tensor* const* outputs;
  int64_t argument_count;
  const opdiff_argument* const* arguments;
  char* message; /* for the kernel to say why it declined or failed */
  int64_t message_size;
} opdiff_call;

typedef struct opdiff_kernel {
  const char* statement; /* such as "gemm path=bf16 multiple_of.k=16" */
  int (*run)(const opdiff_call* call);
} opdiff_kernel;

typedef struct opdiff_kernels {
  int64_t version; /* OPDIFF_PLUGIN_VERSION */
  int64_t count;
  const opdiff_kernel* kernels;
} opdiff_kernels;

/* The one function that a plugin exports. */
__attribute__((visibility("default"))) const opdiff_kernels* opdiff_plugin(void);

/* What the compiler's own macros say of its flags, for a plugin that records no others. A macro
 * that is not defined expands to its name. */
#define OPDIFF_TEXT(text) #text
#define OPDIFF_SAW(macro) " " #macro "=" OPDIFF_TEXT(macro)
/* clang-format off */
#define OPDIFF_MACROS \
  OPDIFF_SAW(__OPTIMIZE__) OPDIFF_SAW(__FAST_MATH__) OPDIFF_SAW(__FINITE_MATH_ONLY__) \
  OPDIFF_SAW(__ASSOCIATIVE_MATH__) OPDIFF_SAW(__RECIPROCAL_MATH__) OPDIFF_SAW(__FMA__) \
  OPDIFF_SAW(__AVX2__) OPDIFF_SAW(__AVX512F__) OPDIFF_SAW(NDEBUG)
/* clang-format on */

/* Defines it: OPDIFF_PLUGIN({"gemm path=fp32", my_gemm}, {"rope path=fp32 pairing=half", my_rope})
 */
#define OPDIFF_PLUGIN(...)                                                                       \
  const opdiff_kernels* opdiff_plugin(void) {                                                    \
    __attribute__((used, section(".opdiff.macros"))) static const char macros[] = OPDIFF_MACROS; \
    static const opdiff_kernel list[] = {__VA_ARGS__};                                           \
    static const opdiff_kernels all = {OPDIFF_PLUGIN_VERSION, sizeof list / sizeof *list, list}; \
    return &all;                                                                                 \
  }

/* The input, or failing that the output, of that name. NULL if the call has none. */
static inline const opdiff_tensor* opdiff_tensor_named(const opdiff_call* call, const char* name) {
  for (int64_t i = 0; i < call->input_count; ++i) {
    if (strcmp(call->inputs[i]->name, name) == 0) return call->inputs[i];
  }
  for (int64_t i = 0; i < call->output_count; ++i) {
    if (strcmp(call->outputs[i]->name, name) == 0) return call->outputs[i];
  }
  return NULL;
}

/* Its elements. NULL if the call has none. */
static inline void* opdiff_data(const opdiff_call* call, const char* name) {
  const opdiff_tensor* tensor = opdiff_tensor_named(call, name);
  return tensor ? tensor->data : NULL;
}

/* NULL if the operator has no size or option of that name. */
static inline const opdiff_argument* opdiff_argument_named(const opdiff_call* call,
                                                           const char* name) {
  for (int64_t i = 0; i < call->argument_count; ++i) {
    if (strcmp(call->arguments[i]->name, name) == 0) return call->arguments[i];
  }
  return NULL;
}

static inline double opdiff_number(const opdiff_call* call, const char* name) {
  const opdiff_argument* argument = opdiff_argument_named(call, name);
  return argument ? argument->number : 0;
}

static inline int64_t opdiff_size(const opdiff_call* call, const char* name) {
  return (int64_t)opdiff_number(call, name);
}

/* Whether an option has that value, as in opdiff_is(call, "causal", "top_left"). */
static inline int opdiff_is(const opdiff_call* call, const char* name, const char* text) {
  const opdiff_argument* argument = opdiff_argument_named(call, name);
  return argument && strcmp(argument->text, text) == 0;
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-bool-conversion) */

#endif
