/* Written by trivet export. Export again rather than edit it.
 *
 * The model's code is for $isa ($architecture Linux), and needs only libc and pthreads.
 * Each function that can fail takes a trivet_error last, which may be NULL.
 */
#ifndef TRIVET_MODEL_${name}_H
#define TRIVET_MODEL_${name}_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

$types
#ifdef __cplusplus
extern "C" {
#endif

/* Positions in the arrays of inputs and outputs, and the lengths of those arrays. */
$inputs
$outputs

typedef struct ${name}_model ${name}_model;

/* Static data, which any CPU of the architecture can ask for. */
const trivet_description *${name}_describe(void);

/* Checks the CPU and starts the threads. `options` may be NULL. After a failure, *model is NULL. */
trivet_status ${name}_load(
    const trivet_options *options, ${name}_model **model, trivet_error *error);

/* Checks the inputs' shapes, and tells what a run would need. Their data may be NULL, except in
 * an input whose values decide the model's structure. `outputs` and `memory` may be NULL.
 *
 * Each output gets its dtype, rank, shape and bytes, and a NULL for its data. An axis that depends
 * on the inputs' values is TRIVET_UNKNOWN, and then bytes is 0.
 */
trivet_status ${name}_measure(
    ${name}_model *model, const trivet_tensor *inputs, trivet_tensor *outputs,
    trivet_memory *memory, trivet_error *error);

/* Runs the model, and sets each output's dtype, rank and shape. Many threads may call it at once.
 *
 * An output whose data is NULL gets a new buffer, which the caller must free(). After a failure
 * there is none to free. Any other output is written in place, and must not overlap another tensor.
 * After TRIVET_BUFFER_TOO_SMALL, the first output that did not fit has its shape.
 */
trivet_status ${name}_run(
    ${name}_model *model, const trivet_tensor *inputs, trivet_tensor *outputs, trivet_error *error);

/* Joins the threads and frees the scratch. No call may be in progress. NULL is allowed. */
void ${name}_unload(${name}_model *model);
$reset
#ifdef __cplusplus
}
#endif

#endif
