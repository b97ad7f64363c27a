/* Tierline: runs mixture-of-experts models that are larger than memory.
 *
 * Conventions
 * - A function that can fail returns NULL, or an error that the caller frees. After an error the
 *   model still works, and the call's outputs are unspecified.
 * - Any thread may call anything on a model at any time, except close. Operations on one model take
 *   turns, each using all its threads. An options object or a lease is for one thread at a time.
 * - A matrix has `rows` outputs and `cols` inputs. Activations are F32, one token after another.
 *   Inputs and outputs must not overlap.
 * - On one instruction set, a token's result has the same bits at any budget, cache state, I/O
 *   method, thread count, form and batch size. So it has on one kind of GPU, except that calls of
 *   up to 16 tokens and longer ones round differently. Without `reproducible`, the budgets and
 *   timing decide which processor runs what, and results vary within the codec's tolerance.
 * - Structs that the library returns belong to it, and may gain fields at their end. */
#ifndef TIERLINE_TIERLINE_H_
#define TIERLINE_TIERLINE_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TIERLINE_API __attribute__((visibility("default")))

typedef struct tierline_error tierline_error;
typedef struct tierline_options tierline_options;
typedef struct tierline_model tierline_model;
typedef struct tierline_lease tierline_lease;
typedef struct tierline_slots tierline_slots;
typedef struct tierline_sequence tierline_sequence;

TIERLINE_API const char* tierline_version(void);

/* Errors */

typedef enum tierline_code {
  TIERLINE_BAD_ARGUMENT = 1,
  TIERLINE_BAD_FILE,    /* Damaged, truncated, or not a model. */
  TIERLINE_UNSUPPORTED, /* Sound, but not implemented. */
  TIERLINE_OVER_BUDGET, /* Cannot work in this much memory. */
  TIERLINE_SYSTEM,      /* The operating system refused, or a read failed. */
  TIERLINE_BUSY         /* Others hold the room that a lease needs. */
} tierline_code;

TIERLINE_API tierline_code tierline_error_code(const tierline_error* error);
TIERLINE_API const char* tierline_error_message(const tierline_error* error);
TIERLINE_API void tierline_error_free(tierline_error* error);

/* Opening a model */

TIERLINE_API tierline_error* tierline_options_create(tierline_options** options);
TIERLINE_API void tierline_options_free(tierline_options* options);

/* Key            Value                                               Default
 * plan           a file from `tierline plan`; options after it win   made at open
 * machine        a file with the rates to plan by                    typical ones
 * prompt         tokens of a long prompt, to size scratch memory by  2048
 * ram            a size such as "12G": the most that Tierline holds  4/5 of the free memory
 * host-ram       the part of `ram` that the host keeps for itself    0
 * vram           a size or "auto" for each GPU, joined by "+"        0: no GPU
 * host-vram      the part of the first that the host keeps           0
 * kv-ram         the part of `ram` for the KV store; 16M or more     0: no KV store
 * kv-vram        the part of the first `vram` for copies of KV       0
 * kv-folder      where KV goes when that RAM is full                 nowhere: appends fail
 * prediction     "off" never reads an expert on Tierline's guess     on
 * record-tokens  how many tokens tierline_save_trace can save        0
 * timeline-events  the latest that tierline_save_timeline can save   0
 * reproducible   "yes" fixes one processor for each class            no
 * threads        the most threads that compute                       the fast cores
 * activations    "int8" or "exact"                                   int8
 * form           "auto", "packed" or "unpacked"                      auto
 * pin            "CLASS=vram", "CLASS=ram" or "CLASS=nvme"; may be repeated
 * table          a second file, to take the n-gram table from
 * classes        the only ones to open, such as "expert,table"       all
 * layers         likewise "0-23"; the table belongs to no layer      all
 * experts        likewise "256-511", which are then numbered from 0  all
 * skip           starts of names to leave out, as in "mtp.,vision."  none
 * io             "auto", "io_uring" or "threads"                     auto
 * isa            "auto", "scalar", "avx2", "avx2-vnni", "avx512", "neon" or "neon-dot"
 *
 * `vram` goes by CUDA's numbering: "12G+8G", or "0+auto" for GPU 1 alone. "auto" is 4/5 of the free
 * VRAM, or nothing if there is no such GPU. A size is cut to what is free. The CUDA context is the
 * host's, and counts in neither budget. A class that is pinned to RAM or NVMe runs on the CPU. */
TIERLINE_API tierline_error* tierline_options_set(tierline_options* options, const char* key,
                                                  const char* value);

/* Lends the host's threads in place of Tierline's. `run` must call body(argument, i) once for each
 * i below `count`, on any threads and in any order, and return when all have returned. `count` is
 * at most `threads`. `context` must outlive the model. With a GPU, `run` is also called from a
 * thread of Tierline's or CUDA's, and must call nothing of CUDA's. */
typedef void (*tierline_body)(void* argument, int32_t index);
typedef void (*tierline_run)(void* context, int32_t count, tierline_body body, void* argument);
TIERLINE_API tierline_error* tierline_options_set_executor(tierline_options* options,
                                                           int32_t threads, tierline_run run,
                                                           void* context);

/* `path` is a GGUF (any shard), a safetensors file, or a folder of them. `options` may be NULL.
 * Reads the resident weights before it returns. */
TIERLINE_API tierline_error* tierline_open(const char* path, const tierline_options* options,
                                           tierline_model** model);
/* The memory goes back when the model is closed and its leases, slots and sequences are gone. */
TIERLINE_API void tierline_close(tierline_model* model);

/* Changes `ram` while other calls run, and no bit of any result. The expert cache takes up the
 * difference, and its pages are taken or given back before this returns. What was resident at open
 * stays, so for the widest range, open with the least that you will want and then raise it.
 *
 * Below the least that works, this fails with TIERLINE_OVER_BUDGET and names that least. If leases
 * or an operation hold memory that must go, it waits up to `timeout_ms` and then fails with
 * TIERLINE_BUSY. After a failure the old budget holds, though the cache may have lost experts.
 *
 * It writes `ram_budget`, `ram_planned` and `cache_bytes` of the model's info: do not read those
 * meanwhile. RAM that a GPU has pinned at open is never given back. */
TIERLINE_API tierline_error* tierline_set_ram_budget(tierline_model* model, int64_t bytes,
                                                     int32_t timeout_ms);

/* Likewise for one of the model's GPUs, counted from 0, and the info's three VRAM fields. It waits
 * for submitted work and replaces that GPU's expert cache, which then starts empty. Graphs stay
 * valid, but none may be replaying meanwhile. If the new cache cannot be had, the old size is taken
 * again; if that is gone too, calls for experts fail until a change succeeds. */
TIERLINE_API tierline_error* tierline_set_vram_budget(tierline_model* model, int32_t gpu,
                                                      int64_t bytes);

/* What a model holds */

typedef enum tierline_class {
  TIERLINE_EXPERT,
  TIERLINE_SPINE,
  TIERLINE_MIXER,
  TIERLINE_ROUTER,
  TIERLINE_HEAD,
  TIERLINE_EMBEDDING,
  TIERLINE_TABLE,
  TIERLINE_SMALL,
  TIERLINE_KV /* No weight has it. Its counts are of blocks, and "resident" means held now. */
} tierline_class;

/* NULL beyond the last class. */
TIERLINE_API const char* tierline_class_name(int32_t weight_class);

typedef struct tierline_model_info {
  const char* architecture; /* From the file, like weights' names: escape it before showing it. */
  const char* io_method;
  const char* isa;
  int32_t threads;
  int32_t weights; /* Their ids count from 0. */
  int32_t layers;
  int32_t experts_used;   /* By a token in a layer; 0 if the model does not say. */
  int32_t rows_per_token; /* Of the n-gram table; 0 if the model has no row function. */
  int64_t ram_budget;
  int64_t ram_planned; /* The most that the model will hold. */
  int64_t cache_bytes; /* The part of that for experts and leases. */
  int32_t gpus;
  int32_t gpu;          /* CUDA's number for the first of them, or -1. */
  const char* gpu_name; /* This and the next are empty without a GPU. */
  const char* handoff;  /* How a stream calls the CPU: "flags", or the slower "callbacks". */
  int64_t vram_budget;  /* These three are sums over the GPUs. */
  int64_t vram_planned;
  int64_t vram_cache_bytes;
  int64_t pinned_bytes; /* RAM that uploads read directly. The rest is copied to staging first. */
  double upload_bytes_per_second; /* Both measured at open. */
  double handoff_seconds;
  /* The n-gram table's id, or -1. If it is in shards, this is `weights`, and stands for all. */
  int32_t table;
  void* stream; /* A cudaStream_t of Tierline's, for tierline_wait_event. NULL without a GPU. */
} tierline_model_info;

typedef enum tierline_role {
  TIERLINE_GATE,
  TIERLINE_UP,
  TIERLINE_GATE_AND_UP, /* Gate rows first. */
  TIERLINE_DOWN,
  TIERLINE_NO_ROLE /* A bias, a scale, or not an expert's. */
} tierline_role;

typedef struct tierline_weight_info {
  const char* name; /* A weight that is coded in several tensors is called NAME.weight. */
  const char* type;
  int32_t gguf_type;    /* -1 if it has none. */
  int32_t weight_class; /* A tierline_class. */
  int32_t layer;        /* -1 outside the layers. */
  int32_t count;        /* Its matrices: the number of experts, or 1. */
  int64_t rows;
  int64_t cols;
  int64_t bytes;      /* In the file. */
  int32_t computable; /* If 0, Tierline has no kernel for the type: lease it. */
  int32_t role;       /* A tierline_role. */
} tierline_weight_info;

TIERLINE_API const tierline_model_info* tierline_describe(const tierline_model* model);
/* NULL if there is no such weight. */
TIERLINE_API const tierline_weight_info* tierline_describe_weight(const tierline_model* model,
                                                                  int32_t weight);
/* -1 if there is no such weight. */
TIERLINE_API int32_t tierline_find_weight(const tierline_model* model, const char* name);

/* A key of the file's metadata, under its GGUF name, as JSON. Returns the text's length, or -1 if
 * there is no such key. Like snprintf, it writes at most `capacity` bytes, the last one a zero. The
 * tokenizer's keys are not kept. */
TIERLINE_API int64_t tierline_metadata(const tierline_model* model, const char* key, char* json,
                                       int64_t capacity);

typedef enum tierline_counter {
  TIERLINE_RESIDENT_BYTES, /* Read at open, and never evicted. */
  TIERLINE_UNPACKED_BYTES, /* The part of those that is in unpacked form. */
  TIERLINE_READ_BYTES,     /* From the drive, since open returned. */
  TIERLINE_HITS,           /* Experts, rows and streamed bands that were in RAM or on their way. */
  TIERLINE_MISSES,
  TIERLINE_EVICTIONS,
  TIERLINE_STALL_NANOSECONDS, /* Spent waiting for the drive with nothing else to do. */
  TIERLINE_VRAM_RESIDENT_BYTES,
  TIERLINE_VRAM_HITS, /* In a VRAM cache. Each of its misses is an upload or a run on the CPU. */
  TIERLINE_UPLOADS,
  TIERLINE_CPU_RUNS,
  TIERLINE_UPLOAD_BYTES,
  TIERLINE_VRAM_EVICTIONS,
  TIERLINE_GUESSES, /* Read on a hint or a prediction. One that is used also counts as a hit. */
  TIERLINE_GUESSES_USED,
  TIERLINE_GUESSES_WASTED, /* Cancelled, or evicted unused. */
  TIERLINE_WRITTEN_BYTES
} tierline_counter;

/* NULL beyond the last counter. */
TIERLINE_API const char* tierline_counter_name(int32_t counter);
/* -1 for an unknown class or counter. */
TIERLINE_API int64_t tierline_count(const tierline_model* model, int32_t weight_class,
                                    int32_t counter);

/* Operations: Tierline's kernels, on weights wherever they live */

typedef struct tierline_product {
  int32_t weight;
  int64_t rows; /* The weight's, or fewer if its codec pads it. */
  float* y;     /* tokens x rows */
} tierline_product;

/* y = W x for several matrices on one input. x is tokens x cols. */
TIERLINE_API tierline_error* tierline_matmul(tierline_model* model,
                                             const tierline_product* products, int32_t count,
                                             const float* x, int64_t tokens, int64_t cols);

/* down(silu(gate x) * up x) for the experts that each token chose. Those in RAM run while the
 * others load. x is tokens x width, and `experts` is tokens x top_k. With `weights` (tokens x
 * top_k), y is tokens x width: the weighted outputs, added in slot order. Without, y is tokens x
 * top_k x width. */
TIERLINE_API tierline_error* tierline_experts(tierline_model* model, int32_t layer, const float* x,
                                              int64_t tokens, int64_t width, const int32_t* experts,
                                              const float* weights, int32_t top_k, float* y);

/* Decodes rows of a table, an embedding or any unrotated matrix. y is count x cols. */
TIERLINE_API tierline_error* tierline_rows(tierline_model* model, int32_t weight,
                                           const int64_t* rows, int64_t count, float* y);

/* Copies rows of any single-tensor type as the file has them: count x (bytes / rows) bytes. */
TIERLINE_API tierline_error* tierline_raw_rows(tierline_model* model, int32_t weight,
                                               const int64_t* rows, int64_t count, void* bytes);

/* The n-gram table's rows for tokens[context .. context + count) of one sequence. The `context`
 * tokens before them must reach back to its start, or 7 tokens. `rows` is count x rows_per_token.
 */
TIERLINE_API tierline_error* tierline_ngram_rows(const tierline_model* model, const int32_t* tokens,
                                                 int64_t context, int64_t count, int64_t* rows);

/* The operations on a CUDA stream, for a model with a GPU
 *
 * `stream` is a cudaStream_t of the model's first GPU. Every array but `products` is memory that
 * this GPU can address, and must stay as it is until the work is joined. A call returns at once.
 * Its work starts after what the stream has queued so far, and runs beside what it queues next.
 *
 * Submits and a final join can be captured in a CUDA graph. Its replays may have other inputs and
 * ids, and miss the caches. Nothing else may use the model during the capture. Order a replay with
 * the model's other operations, by giving them its stream or by waiting, and end it before close.
 */
TIERLINE_API tierline_error* tierline_submit_matmul(tierline_model* model,
                                                    const tierline_product* products, int32_t count,
                                                    const float* x, int64_t tokens, int64_t cols,
                                                    void* stream);
TIERLINE_API tierline_error* tierline_submit_experts(tierline_model* model, int32_t layer,
                                                     const float* x, int64_t tokens, int64_t width,
                                                     const int32_t* experts, const float* weights,
                                                     int32_t top_k, float* y, void* stream);
TIERLINE_API tierline_error* tierline_submit_rows(tierline_model* model, int32_t weight,
                                                  const int64_t* rows, int64_t count, float* y,
                                                  void* stream);
/* Makes the stream, and not the calling thread, wait for all that has been submitted. */
TIERLINE_API tierline_error* tierline_join(tierline_model* model, void* stream);
/* For a host that shows its events and hides its streams: wait for a cudaEvent_t, submit on the
 * model's own `stream`, and record an event for the host to wait for. */
TIERLINE_API tierline_error* tierline_wait_event(tierline_model* model, void* event);
TIERLINE_API tierline_error* tierline_record_event(tierline_model* model, void* event);
/* The first error that submitted work has met since the last check: a failed read, or an id out of
 * range. The outputs that it touched are NaN. Call this once the stream has finished. */
TIERLINE_API tierline_error* tierline_check(tierline_model* model);

/* Hints: start reads and return at once. They are dropped when there is no room, and never affect
 * results. A prompt's table rows go on loading while the caller computes. Experts queue behind
 * every read that a call is waiting for. */
TIERLINE_API tierline_error* tierline_prefetch_rows(tierline_model* model, int32_t weight,
                                                    const int64_t* rows, int64_t count);
TIERLINE_API tierline_error* tierline_prefetch_experts(tierline_model* model, int32_t layer,
                                                       const int32_t* experts, int64_t count);
/* What a layer's router took, as tokens x width in RAM. Call it before that layer's experts. While
 * it pays, Tierline applies the next layer's router to it, in place of guessing from history. */
TIERLINE_API tierline_error* tierline_hint_router_input(tierline_model* model, int32_t layer,
                                                        const float* x, int64_t tokens,
                                                        int64_t width);

/* Records of a run. Each file appears whole or not at all; docs/formats.md has their formats. */

/* The routing of the first `record-tokens` tokens, from operations and from leases. It ends at a
 * call that does not name `experts_used` experts for each token. */
TIERLINE_API tierline_error* tierline_save_trace(tierline_model* model, const char* path);
/* How often each expert was chosen lately, but for those that are resident in VRAM. */
TIERLINE_API tierline_error* tierline_save_hot_set(tierline_model* model, const char* path);
/* Fills the RAM cache from this model's hot set, and waits for the reads. */
TIERLINE_API tierline_error* tierline_warm_start(tierline_model* model, const char* path);
/* Reads, copies and kernels since the last save, for ui.perfetto.dev. Waits for submitted work. */
TIERLINE_API tierline_error* tierline_save_timeline(tierline_model* model, const char* path);

/* Leases: weights of any type held in memory, for the host's own kernels */

typedef enum tierline_tier { TIERLINE_RAM } tierline_tier;

/* A matrix, or a band of its rows, as the file has it. The addresses are aligned as the data is in
 * the file, up to 4096. A stock type has one part; docs/formats.md lists the others'. */
typedef struct tierline_view {
  int32_t weight;
  int32_t expert; /* -1 for a weight that is not an expert's. */
  int64_t first_row;
  int64_t rows;
  int32_t tier; /* A tierline_tier. */
  int32_t rate; /* For codecs whose matrices differ in bits per weight. */
  int32_t parts;
  const void* data[4];
  int64_t bytes[4];
} tierline_view;

/* A lease is granted whole or not at all, so that two callers cannot each hold half of the room
 * that both need. If other leases or a running operation hold the room, the call waits up to
 * `timeout_ms` and then fails with TIERLINE_BUSY. If the cache could never hold it, the call fails
 * with TIERLINE_OVER_BUDGET; the experts of one token in one layer always fit. Leases never block
 * operations. */
TIERLINE_API tierline_error* tierline_lease_experts(tierline_model* model, int32_t layer,
                                                    const int32_t* experts, int64_t count,
                                                    int32_t timeout_ms, tierline_lease** lease);
/* tierline_lease_experts takes its ids for a layer's routing, even if it fails. This does not: use
 * it for the waves of a lease that was too large. */
TIERLINE_API tierline_error* tierline_lease_again(tierline_model* model, int32_t layer,
                                                  const int32_t* experts, int64_t count,
                                                  int32_t timeout_ms, tierline_lease** lease);
TIERLINE_API tierline_error* tierline_lease_rows(tierline_model* model, int32_t weight,
                                                 int64_t first_row, int64_t rows,
                                                 int32_t timeout_ms, tierline_lease** lease);

/* Gives each matrix as it becomes ready, then NULL. An expert comes once, however often it was
 * asked for, with its matrices one after another. Views last until the lease is released. */
TIERLINE_API tierline_error* tierline_lease_next(tierline_lease* lease, const tierline_view** view);
/* 1 if tierline_lease_next would not wait for the drive, and else 0. */
TIERLINE_API int32_t tierline_lease_ready(tierline_lease* lease);
TIERLINE_API void tierline_lease_release(tierline_lease* lease);

/* Slots: a cache of experts in the host's own tensors, such as in VRAM, for kernels that want equal
 * strides. Tierline says which expert goes where, and counts that under VRAM. The slots and their
 * bookkeeping (up to 1 KiB a slot, and 100 bytes an expert) are in no budget of Tierline's. */
TIERLINE_API tierline_error* tierline_slots_create(tierline_model* model, int32_t count,
                                                   tierline_slots** slots);
/* Gives each of a layer's chosen experts its slot in `places`. `absent`, with room for `count`,
 * gets those that are not there yet: lease them, and copy each to its place once earlier kernels
 * are done with it. If that fails, start with new slots. For one thread at a time. */
TIERLINE_API tierline_error* tierline_slots_place(tierline_slots* slots, int32_t layer,
                                                  const int32_t* experts, int64_t count,
                                                  int32_t* places, int32_t* absent,
                                                  int64_t* absent_count);
TIERLINE_API void tierline_slots_free(tierline_slots* slots);

/* The KV store: what attention remembers of each sequence, as bytes, in VRAM, RAM and a file
 *
 * A call that fails leaves its sequence as it was. */

/* A list of rows, such as one layer's keys and values. A block is what moves and is gathered as
 * one, of up to 256 KiB. Every block takes the room of the largest, so keep them alike. */
typedef struct tierline_kv_lane {
  int64_t row_bytes;
  int32_t block_rows;
  int32_t tokens_per_row; /* Above 1 for pooled keys. */
} tierline_kv_lane;

/* Call it once. `state_bytes` is the recurrent state's size, or 0. A sequence keeps the last
 * `checkpoints` states that were saved. */
TIERLINE_API tierline_error* tierline_kv_define(tierline_model* model,
                                                const tierline_kv_lane* lanes, int32_t count,
                                                int64_t state_bytes, int32_t checkpoints);

TIERLINE_API tierline_error* tierline_sequence_create(tierline_model* model,
                                                      tierline_sequence** sequence);
/* A copy that shares its blocks. Roll it back to share only a prefix. */
TIERLINE_API tierline_error* tierline_sequence_fork(const tierline_sequence* parent,
                                                    tierline_sequence** sequence);
/* Keeps at most `tokens`. A state cannot be rewound, so with one the sequence goes back to its last
 * checkpoint at or before that, or to its start. */
TIERLINE_API tierline_error* tierline_sequence_roll_back(tierline_sequence* sequence,
                                                         int64_t tokens, int64_t* kept);
/* -1 for an unknown lane. */
TIERLINE_API int64_t tierline_sequence_rows(const tierline_sequence* sequence, int32_t lane);
TIERLINE_API void tierline_sequence_free(tierline_sequence* sequence);

TIERLINE_API tierline_error* tierline_kv_append(tierline_sequence* sequence, int32_t lane,
                                                const void* rows, int64_t count);
/* Writes count x block_rows rows. Those past the lane's end are zero. */
TIERLINE_API tierline_error* tierline_kv_gather(const tierline_sequence* sequence, int32_t lane,
                                                const int64_t* blocks, int64_t count, void* rows);
/* The same on a stream, like the operations above, with rows and addresses in multiples of 16
 * bytes. Other calls see an append once the stream has got past it. */
TIERLINE_API tierline_error* tierline_submit_kv_append(tierline_sequence* sequence, int32_t lane,
                                                       const void* rows, int64_t count,
                                                       void* stream);
TIERLINE_API tierline_error* tierline_submit_kv_gather(tierline_sequence* sequence, int32_t lane,
                                                       const int64_t* blocks, int64_t count,
                                                       void* rows, void* stream);

/* The host keeps the live state. This saves a checkpoint of it, as it is after `tokens`. */
TIERLINE_API tierline_error* tierline_kv_save_state(tierline_sequence* sequence, int64_t tokens,
                                                    const void* state);
/* The last checkpoint, or zeros after 0 tokens. */
TIERLINE_API tierline_error* tierline_kv_load_state(const tierline_sequence* sequence, void* state,
                                                    int64_t* tokens);

/* Writes the sequence to a file that only its owner can read. After a kill or a full disk, the file
 * that was there is whole. Free the sequence to get its room back. */
TIERLINE_API tierline_error* tierline_sequence_park(const tierline_sequence* sequence,
                                                    const char* path);
/* Refuses a file that is damaged, or is of another model or other lanes. */
TIERLINE_API tierline_error* tierline_sequence_restore(tierline_model* model, const char* path,
                                                       tierline_sequence** sequence);

#ifdef __cplusplus
}
#endif

#endif /* TIERLINE_TIERLINE_H_ */
