#pragma once

// The loader picks the widest version that the processor runs. Clang cannot clone a template.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VERBENA_WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define VERBENA_WIDEST_VECTORS
#endif
