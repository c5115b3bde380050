/* The example plugin as an accelerator, with the fault that the variable FAULT names. */
#include <dlfcn.h>
#include <proa/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const ProaPlugin* toy;
static ProaPlugin faulty;

static int has(const char* fault) {
  const char* chosen = getenv("FAULT");
  return chosen != NULL && strcmp(chosen, fault) == 0;
}

/* From when the file FAULT_AFTER exists. */
static int has_now(const char* fault) {
  return has(fault) && access(getenv("FAULT_AFTER"), F_OK) == 0;
}

static const char* explain(void) {
  return "as the test asked";
}

static ProaStatus count_devices(int32_t* count) {
  *count = has("no_device") ? 0 : 1;
  return has("no_driver") ? PROA_FAILED : PROA_OK;
}

static ProaStatus describe(int32_t index, ProaDeviceInfo* info) {
  const ProaStatus status = toy->describe(index, info);
  info->is_accelerator = 1;
  return status;
}

static ProaStatus allocate(ProaDevice* device, int64_t bytes, ProaMemory** memory) {
  return has_now("out_of_memory") ? PROA_OUT_OF_MEMORY : toy->allocate(device, bytes, memory);
}

static ProaStatus download(ProaDevice* device, void* to, ProaPlace from, int64_t bytes) {
  if (from.offset % 64 != 0 || bytes == 0) return PROA_FAILED;
  return has_now("lost") ? PROA_LOST : toy->download(device, to, from, bytes);
}

static ProaStatus prepare(ProaDevice* device, const ProaCall* call, ProaPrepared* prepared) {
  static const ProaInPlace kBeyond = {.input = 9};
  if (has("talkative")) {
    fprintf(stderr, "offered: %s", call->op);
    for (int32_t i = 0; i < call->attribute_count; ++i) {
      fprintf(stderr, " %s", call->attributes[i].name);
    }
    fputc('\n', stderr);
  }
  if (has("no_kernels")) return PROA_NO_KERNEL;
  ProaCall changed = *call;
  if (has("wrong_results") && strcmp(call->op, "subtract") == 0) changed.op = "add";
  const ProaStatus status = toy->prepare(device, &changed, prepared);
  if (has("in_place")) prepared->in_place = &kBeyond, prepared->in_place_count = 1;
  return status;
}

static ProaStatus launch(ProaDevice* device, ProaKernel* kernel, const ProaPlace* inputs,
                         const ProaPlace* outputs, ProaPlace scratch) {
  if (outputs[0].offset % 64 != 0 || scratch.offset % 64 != 0) return PROA_FAILED;
  if (has("bad_data")) return PROA_BAD_DATA;
  if (has_now("out_of_memory")) return PROA_OUT_OF_MEMORY;
  return toy->launch(device, kernel, inputs, outputs, scratch);
}

const ProaPlugin* proa_plugin(uint32_t version) {
  const ProaPlugin* (*entry)(uint32_t) = dlsym(dlopen(getenv("TOY"), RTLD_NOW), "proa_plugin");
  toy = entry(version);
  faulty = *toy;
  faulty.name = has("taken_name") ? "cuda" : has("bad_name") ? "My:chip" : "faulty";
  faulty.explain = explain;
  faulty.count_devices = count_devices;
  faulty.describe = describe;
  faulty.allocate = allocate;
  faulty.download = download;
  faulty.prepare = prepare;
  faulty.launch = launch;
  if (has("version")) faulty.version += 1;
  if (has("short_table")) faulty.size -= sizeof(void*);
  if (has("null_function")) faulty.copy = NULL;
  return has("no_table") ? NULL : &faulty;
}
