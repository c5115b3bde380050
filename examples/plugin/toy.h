/* A pretend accelerator: the host's memory behind opaque handles, and a few plain loops. */
#ifndef TOY_H
#define TOY_H

#include <proa/plugin.h>

/* Keeps the reason for `explain`, and returns the status. */
ProaStatus toy_fail(ProaStatus status, const char* reason);

void* toy_address(ProaPlace place);

ProaStatus toy_prepare(ProaDevice* device, const ProaCall* call, ProaPrepared* prepared);
void toy_discard(ProaDevice* device, ProaKernel* kernel);
ProaStatus toy_launch(ProaDevice* device, ProaKernel* kernel, const ProaPlace* inputs,
                      const ProaPlace* outputs, ProaPlace scratch);

#endif
