/* The interface between Proa and a device plugin. docs/plugins.md is the guide.
 *
 * Within one version, structs that start with `size` may gain fields at their end, and nothing else
 * changes. A reader takes a field beyond `size` to be zero. */
#ifndef PROA_PLUGIN_H
#define PROA_PLUGIN_H

#include <stdint.h>

/* NOLINTBEGIN(modernize-use-using): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#define PROA_PLUGIN_VERSION 1

/* The plugin defines these. Proa never looks inside them. */
typedef struct ProaDevice ProaDevice;
typedef struct ProaMemory ProaMemory;
typedef struct ProaKernel ProaKernel;

typedef int32_t ProaStatus;
enum {
  PROA_OK = 0,
  PROA_NO_KERNEL = 1, /* From `prepare`: Proa runs the op in another way. */
  PROA_OUT_OF_MEMORY = 2,
  PROA_LOST = 3,     /* The device cannot be used again by this process. */
  PROA_BAD_DATA = 4, /* A kernel was given an index that is out of range. */
  PROA_FAILED = 5
};

typedef int32_t ProaDType;
enum {
  PROA_BOOL = 0, /* One byte: 0 or 1. */
  PROA_UINT8 = 1,
  PROA_INT8 = 2,
  PROA_INT16 = 3,
  PROA_INT32 = 4,
  PROA_INT64 = 5,
  PROA_BFLOAT16 = 6,
  PROA_FLOAT16 = 7,
  PROA_FLOAT32 = 8,
  PROA_FLOAT64 = 9
};

/* Every tensor is dense and row-major. */
typedef struct ProaType {
  ProaDType dtype;
  int32_t rank;
  const int64_t* shape;
} ProaType;

/* A real, or else integers: one for a number or a flag, and any count for a list. */
typedef struct ProaAttribute {
  const char* name;
  double real;
  const int64_t* integers;
  int64_t count;
} ProaAttribute;

/* One use of an op. It and all that it points to last only until `prepare` returns. */
typedef struct ProaCall {
  uint32_t size;
  int32_t input_count;
  int32_t output_count;
  int32_t attribute_count;
  const char* op;
  const ProaType* inputs;
  const ProaType* outputs;
  const ProaAttribute* attributes;
} ProaCall;

/* The kernel stays right if this output lies exactly where this input does. */
typedef struct ProaInPlace {
  int32_t input;
  int32_t output;
} ProaInPlace;

/* Proa sets `size` and zeroes the rest; the plugin fills in what it needs. */
typedef struct ProaPrepared {
  uint32_t size;
  int32_t in_place_count;
  const ProaInPlace* in_place; /* Lasts as long as the kernel. */
  ProaKernel* kernel;
  int64_t scratch_bytes;
} ProaPrepared;

/* Likewise. The strings last as long as the process. */
typedef struct ProaDeviceInfo {
  uint32_t size;
  int32_t is_accelerator; /* Whether it should outrun the CPU, so that device=auto may take it. */
  const char* description;
  const char* software; /* The versions of the plugin and its driver. */
} ProaDeviceInfo;

typedef struct ProaPlace {
  ProaMemory* memory;
  int64_t offset; /* In bytes: a multiple of 64. */
} ProaPlace;

/* A device works in the order of the calls, and may return before a call's work is done. A failure
 * of queued work is returned by some later call, at the latest by `download` or `wait`. Proa makes
 * one call on a device at a time, from any thread. Every function is required. */
typedef struct ProaPlugin {
  /* These three come first in every version. */
  uint32_t version; /* PROA_PLUGIN_VERSION */
  uint32_t size;    /* sizeof(ProaPlugin) */
  const char* name; /* For device=NAME: lower-case letters, digits and _. */

  /* More about the calling thread's last failure, or NULL. */
  const char* (*explain)(void);

  ProaStatus (*count_devices)(int32_t* count);
  ProaStatus (*describe)(int32_t index, ProaDeviceInfo* info);
  ProaStatus (*open)(int32_t index, ProaDevice** device); /* Until the process ends. */

  /* The bytes that a job may plan to allocate. */
  ProaStatus (*available_memory)(ProaDevice* device, int64_t* bytes);
  ProaStatus (*allocate)(ProaDevice* device, int64_t bytes, ProaMemory** memory); /* Zeros. */
  void (*release)(ProaDevice* device, ProaMemory* memory); /* Queued work may still use it. */

  /* The host's bytes are done with on return. No copy is empty or overlaps itself. */
  ProaStatus (*upload)(ProaDevice* device, ProaPlace to, const void* from, int64_t bytes);
  ProaStatus (*download)(ProaDevice* device, void* to, ProaPlace from, int64_t bytes);
  ProaStatus (*copy)(ProaDevice* device, ProaPlace to, ProaPlace from, int64_t bytes);

  /* Asked often while Proa plans, so slow work such as compiling belongs in the first launch. */
  ProaStatus (*prepare)(ProaDevice* device, const ProaCall* call, ProaPrepared* prepared);
  void (*discard)(ProaDevice* device, ProaKernel* kernel); /* It may still be queued. */

  /* Outputs and scratch memory start with any contents. The arrays last only until it returns. */
  ProaStatus (*launch)(ProaDevice* device, ProaKernel* kernel, const ProaPlace* inputs,
                       const ProaPlace* outputs, ProaPlace scratch);
  ProaStatus (*wait)(ProaDevice* device);
} ProaPlugin;

/* The one symbol that a plugin exports. It is given Proa's version, in case it has several. */
__attribute__((visibility("default"))) const ProaPlugin* proa_plugin(uint32_t version);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using) */

#endif
