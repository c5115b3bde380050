/* Devices, memory and copies: what a vendor's runtime would do. All work is done at once. */
#include <stdlib.h>
#include <string.h>

#include "toy.h"

enum { kDevices = 2 };
static const int64_t kCapacity = (int64_t)4 << 30;

struct ProaDevice {
  int64_t used;
};

struct ProaMemory {
  int64_t size;
  char* bytes;
};

static ProaDevice devices[kDevices];
static _Thread_local const char* last_reason;

ProaStatus toy_fail(ProaStatus status, const char* reason) {
  last_reason = reason;
  return status;
}

void* toy_address(ProaPlace place) {
  return place.memory->bytes + place.offset;
}

static const char* explain(void) {
  return last_reason;
}

static ProaStatus count_devices(int32_t* count) {
  *count = kDevices;
  return PROA_OK;
}

static ProaStatus describe(int32_t index, ProaDeviceInfo* info) {
  info->description = index == 0 ? "The first toy" : "The second toy";
  info->software = "toy 1.0";
  info->is_accelerator = 0; /* It is slower than Proa's own CPU kernels. */
  return PROA_OK;
}

static ProaStatus open_device(int32_t index, ProaDevice** device) {
  *device = &devices[index];
  return PROA_OK;
}

static ProaStatus available_memory(ProaDevice* device, int64_t* bytes) {
  *bytes = kCapacity - device->used;
  return PROA_OK;
}

static ProaStatus allocate(ProaDevice* device, int64_t bytes, ProaMemory** memory) {
  if (bytes > kCapacity - device->used) return toy_fail(PROA_OUT_OF_MEMORY, "a toy has 4 GiB");
  *memory = calloc(1, sizeof(ProaMemory) + bytes);
  if (*memory == NULL) return toy_fail(PROA_OUT_OF_MEMORY, "the host has none left to lend");
  **memory = (ProaMemory){bytes, (char*)(*memory + 1)};
  device->used += bytes;
  return PROA_OK;
}

static void release(ProaDevice* device, ProaMemory* memory) {
  device->used -= memory->size;
  free(memory);
}

static ProaStatus upload(ProaDevice* device, ProaPlace to, const void* from, int64_t bytes) {
  (void)device;
  memcpy(toy_address(to), from, bytes);
  return PROA_OK;
}

static ProaStatus download(ProaDevice* device, void* to, ProaPlace from, int64_t bytes) {
  (void)device;
  memcpy(to, toy_address(from), bytes);
  return PROA_OK;
}

static ProaStatus copy(ProaDevice* device, ProaPlace to, ProaPlace from, int64_t bytes) {
  return download(device, toy_address(to), from, bytes);
}

static ProaStatus wait_for(ProaDevice* device) {
  (void)device;
  return PROA_OK;
}

const ProaPlugin* proa_plugin(uint32_t version) {
  static const ProaPlugin plugin = {
      .version = PROA_PLUGIN_VERSION,
      .size = sizeof(ProaPlugin),
      .name = "toy",
      .explain = explain,
      .count_devices = count_devices,
      .describe = describe,
      .open = open_device,
      .available_memory = available_memory,
      .allocate = allocate,
      .release = release,
      .upload = upload,
      .download = download,
      .copy = copy,
      .prepare = toy_prepare,
      .discard = toy_discard,
      .launch = toy_launch,
      .wait = wait_for,
  };
  (void)version; /* With only one to give, it is left to Proa to say if they differ. */
  return &plugin;
}
