/*
 * ringprover: a Groth16 prover for Filecoin. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Results   A call that can fail returns a status. Its last argument, `message`, may be NULL. Otherwise
 *           it is set to NULL, or on failure to one line of UTF-8 for `ringprover_string_free`.
 *           Outputs are cleared first, so they can be freed whatever the status is.
 * Pointers  A pointer is NULL or valid for its stated length; NULL where it is not allowed gives
 *           RINGPROVER_STATUS_BAD_INPUT. The library keeps no pointer to the caller's memory.
 * Handles   Each is freed once, by its own function and in any order, while no other call is using it.
 *           Apart from that, any number of threads may share a handle.
 */

#ifndef RINGPROVER_H
#define RINGPROVER_H

/* Written by `tools/c-library.sh header`. Edit src/ffi/ instead. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Critical for WinningPoSt, high for WindowPoSt, and normal for the rest.
#define RINGPROVER_PRIORITY_DEFAULT 0

// Runs when nothing else can.
#define RINGPROVER_PRIORITY_LOW 1

// In the order of submission.
#define RINGPROVER_PRIORITY_NORMAL 2

// Ahead of normal jobs, even running ones.
#define RINGPROVER_PRIORITY_HIGH 3

// Ahead of everything.
#define RINGPROVER_PRIORITY_CRITICAL 4

// The second phase of sealing.
#define RINGPROVER_KIND_POREP 1

// A SnapDeals update.
#define RINGPROVER_KIND_SNAP 2

// One partition of a WindowPoSt.
#define RINGPROVER_KIND_WINDOW 3

// A WinningPoSt.
#define RINGPROVER_KIND_WINNING 4

// How a call ended. Later versions may add values, so treat an unknown one as a failure.
enum RingproverStatus
#ifdef __cplusplus
  : int32_t
#endif // __cplusplus
 {
  // Success.
  RINGPROVER_STATUS_OK = 0,
  // The job has not finished yet, and goes on.
  RINGPROVER_STATUS_PENDING = 1,
  // An argument is malformed, or what the input claims is not true.
  RINGPROVER_STATUS_BAD_INPUT = 2,
  // Some sectors of a PoSt have vanilla proofs that do not hold. The message lists them.
  RINGPROVER_STATUS_BAD_SECTORS = 3,
  // A setting has a value that cannot be used.
  RINGPROVER_STATUS_BAD_SETTING = 4,
  // A parameter file is missing, damaged or made for another circuit.
  RINGPROVER_STATUS_PARAMETERS = 5,
  // The work can never fit in the memory that the engine may use.
  RINGPROVER_STATUS_MEMORY = 6,
  // A card or its driver failed, or is missing.
  RINGPROVER_STATUS_DEVICE = 7,
  // The operating system refused an operation on a file.
  RINGPROVER_STATUS_IO = 8,
  // A proof does not verify.
  RINGPROVER_STATUS_UNVERIFIED = 9,
  // The job was cancelled, or its engine was shut down or freed.
  RINGPROVER_STATUS_CANCELLED = 10,
  // A fault of the library.
  RINGPROVER_STATUS_INTERNAL = 11,
  // The job's deadline passed.
  RINGPROVER_STATUS_EXPIRED = 12,
};
#ifndef __cplusplus
typedef int32_t RingproverStatus;
#endif // __cplusplus

// A prover with its threads and its loaded parameters.
typedef struct RingproverEngine RingproverEngine;

// A parsed input, with its own copy of the data. It may be proved and verified any number of times.
typedef struct RingproverInput RingproverInput;

// A submitted input.
typedef struct RingproverJob RingproverJob;

// Bytes that the library made. Release them with `ringprover_buffer_free`.
typedef struct RingproverBuffer {
  // NULL if the call that was to fill the buffer did not succeed.
  uint8_t *data;
  // The number of bytes.
  size_t length;
} RingproverBuffer;

// A value that takes the place of an environment variable, such as RINGPROVER_BACKEND.
typedef struct RingproverSetting {
  // The variable's name.
  const char *name;
  // The value, in UTF-8.
  const char *value;
} RingproverSetting;

// Bytes that the caller owns. They need to live only until the call returns.
typedef struct RingproverBytes {
  // May be NULL if `length` is 0.
  const uint8_t *data;
  // The number of bytes.
  size_t length;
} RingproverBytes;

// How far a job has come.
typedef struct RingproverProgress {
  // The job's partitions.
  size_t partitions;
  // Those that have been proved and verified.
  size_t proved;
  // Whether a partition has been begun.
  bool started;
  // Whether the result is there.
  bool finished;
  // An estimate of the work that is done, which also moves within a partition.
  uint8_t percent;
} RingproverProgress;

// An input by its parts. Zero it, and then set what the kind needs.
typedef struct RingproverRequest {
  // One of RINGPROVER_KIND_*.
  int32_t kind;
  // WindowPoSt: the partition that the sectors make up.
  uint32_t partition_index;
  // The proof type's number on the chain. A C1 output names its own type.
  uint64_t registered_proof;
  // PoRep and PoSt: the miner's actor number.
  uint64_t miner_id;
  // PoRep: the sector's number.
  uint64_t sector_number;
  // PoRep: the C1 output, in any form.
  struct RingproverBytes commit1_output;
  // Snap: a vanilla proof for each partition. PoSt: one for each sector.
  const struct RingproverBytes *vanilla_proofs;
  // The number of those.
  size_t vanilla_proof_count;
  // PoSt: 32 bytes.
  struct RingproverBytes randomness;
  // Snap: the sector key's commitment, 32 bytes.
  struct RingproverBytes comm_r_old;
  // Snap: the new replica's commitment, 32 bytes.
  struct RingproverBytes comm_r_new;
  // Snap: the new data's commitment, 32 bytes.
  struct RingproverBytes comm_d_new;
} RingproverRequest;

// Takes a line and its level, from 1 (error) to 5 (trace). Any thread may call it, and the line lives
// until it returns. It must not call the library.
typedef void (*RingproverLog)(int32_t level, const char *line);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "1.2.3". The string is never freed.
const char *ringprover_version(void);

// Frees a message or another string that the library made. NULL is allowed.
void ringprover_string_free(char *string);

// Frees a buffer's bytes and empties it. NULL and an empty buffer are allowed.
void ringprover_buffer_free(struct RingproverBuffer *buffer);

// Starts an engine with the environment's settings, and then `count` of the caller's. Free it with
// `ringprover_engine_free`.
RingproverStatus ringprover_engine_start(const struct RingproverSetting *settings,
                                         size_t count,
                                         struct RingproverEngine **engine,
                                         char **message);

// Cancels the engine's jobs, joins its threads and returns its memory. The jobs' handles stay valid.
// NULL is allowed.
void ringprover_engine_free(struct RingproverEngine *engine);

// Takes no more jobs, gives the unfinished ones `grace_ms` and then cancels them, and answers whether that was time
// enough. Other threads may be in calls on the engine, which all return. It must still be freed.
bool ringprover_engine_shutdown(const struct RingproverEngine *engine, uint64_t grace_ms);

// `ringprover_verify`, with the keys in the engine's own parameter folder.
RingproverStatus ringprover_engine_verify(const struct RingproverEngine *engine,
                                          const struct RingproverInput *input,
                                          struct RingproverBytes proof,
                                          char **message);

// Loads a circuit's parameters ahead of its first proof. `kind` is one of RINGPROVER_KIND_*.
RingproverStatus ringprover_engine_preload(const struct RingproverEngine *engine,
                                           int32_t kind,
                                           uint64_t sector_bytes,
                                           char **message);

// The engine's metrics in Prometheus's text format. Free them with `ringprover_string_free`.
RingproverStatus ringprover_engine_metrics(const struct RingproverEngine *engine, char **text, char **message);

// Blocks until the input is proved and the proof has been verified. `priority` is one of
// RINGPROVER_PRIORITY_*.
RingproverStatus ringprover_prove(const struct RingproverEngine *engine,
                                  const struct RingproverInput *input,
                                  int32_t priority,
                                  struct RingproverBuffer *proof,
                                  char **message);

// Queues the input, and blocks only while the queue is full. Free the job with `ringprover_job_free`.
RingproverStatus ringprover_submit(const struct RingproverEngine *engine,
                                   const struct RingproverInput *input,
                                   int32_t priority,
                                   struct RingproverJob **job,
                                   char **message);

// `ringprover_submit`, with a deadline this many milliseconds from now, or none if that is negative. Past it, this
// call or the job ends with RINGPROVER_STATUS_EXPIRED.
RingproverStatus ringprover_submit_within(const struct RingproverEngine *engine,
                                          const struct RingproverInput *input,
                                          int32_t priority,
                                          int64_t deadline_ms,
                                          struct RingproverJob **job,
                                          char **message);

// Waits for the job's result, without limit if `timeout_ms` is negative. When the time runs out it gives
// RINGPROVER_STATUS_PENDING and no message. A result may be collected more than once.
RingproverStatus ringprover_job_wait(const struct RingproverJob *job,
                                     int64_t timeout_ms,
                                     struct RingproverBuffer *proof,
                                     char **message);

// Cancels the job, and answers whether it was unfinished. Its waiters get RINGPROVER_STATUS_CANCELLED.
bool ringprover_job_cancel(const struct RingproverJob *job);

// Answers at once. NULL gives zeros.
struct RingproverProgress ringprover_job_progress(const struct RingproverJob *job);

// Cancels the job if it is unfinished, and frees the handle. NULL is allowed.
void ringprover_job_free(struct RingproverJob *job);

// Makes an input from its parts. Free it with `ringprover_input_free`.
RingproverStatus ringprover_input_new(const struct RingproverRequest *request,
                                      struct RingproverInput **input,
                                      char **message);

// Makes an input from the content of any file that `ringprover prove` reads. `miner` and `sector` stand
// for its `--miner` and `--sector`, and may be NULL. Free the input with `ringprover_input_free`.
RingproverStatus ringprover_input_parse(struct RingproverBytes file,
                                        const uint64_t *miner,
                                        const uint64_t *sector,
                                        struct RingproverInput **input,
                                        char **message);

// Frees an input. Jobs that were made from it go on. NULL is allowed.
void ringprover_input_free(struct RingproverInput *input);

// Asks Filecoin's own verifier, which takes its keys from the folder in the environment's
// FIL_PROOFS_PARAMETER_CACHE. A proof that does not hold gives RINGPROVER_STATUS_UNVERIFIED.
RingproverStatus ringprover_verify(const struct RingproverInput *input, struct RingproverBytes proof, char **message);

// Sends log lines up to `level` to a function; 2 gives errors and warnings. Without this call they are
// dropped. It works once in a process.
RingproverStatus ringprover_log_to(RingproverLog sink, int32_t level, char **message);

#ifdef __cplusplus
} // extern "C"
#endif // __cplusplus

#endif /* RINGPROVER_H */
