
/* The last inputs, $count of them, are the model's variables, and the last outputs are their next
 * values. Keep two buffers for each, and swap them after each run that succeeds.
 *
 * This writes each variable's initial value to its input's data.
 */
static inline trivet_status ${name}_reset(const trivet_tensor *inputs) {
$body
    return TRIVET_OK;
}
