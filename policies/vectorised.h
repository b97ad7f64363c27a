// Marks a function that loops over a layer's experts, for the loader to pick a copy that uses AVX2.
#pragma once

// The loader picks before ThreadSanitizer has started.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define TIERLINE_VECTORISED [[gnu::flatten, gnu::target_clones("avx2", "default")]]
#else
#define TIERLINE_VECTORISED
#endif
