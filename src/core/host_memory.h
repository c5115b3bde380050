// Allocates the host's memory for buffers.
#pragma once

#include "core/buffer.h"

namespace proa {

// Returns zeroed memory that is aligned to a cache line. A large block goes back to the system when
// it is freed.
std::shared_ptr<std::byte> allocate_on_host(int64_t size);

// Returns a buffer of arbitrary contents, for a result that is about to be written whole. Its
// memory may wait for the next such result when it is freed, because the system takes longer to
// give new pages than most ops take to fill them.
BufferPtr recycled_buffer(int64_t size);

}  // namespace proa
