/* Runs the export in net.h once, on raw files in the working folder.
 *
 * The arguments are each input's shape, as in 1,128. Input N is read from the file inputN. Output N
 * is written to outputN, and its shape is printed on a line.
 */
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static FILE *numbered(const char *stem, int number, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", stem, number);
    FILE *file = fopen(name, mode);
    if (!file) fail("a file cannot be opened");
    return file;
}

static trivet_tensor read_input(int number, char *shape) {
    const trivet_spec *spec = &net_describe()->inputs[number];
    trivet_tensor tensor = {.bytes = spec->element_bytes, .dtype = spec->dtype};
    for (; *shape && tensor.rank < TRIVET_MAX_RANK; shape += *shape == ',')
        tensor.bytes *= tensor.shape[tensor.rank++] = strtoll(shape, &shape, 10);
    FILE *file = numbered("input", number, "rb");
    tensor.data = malloc(tensor.bytes + 1);
    if (!tensor.data || fread(tensor.data, 1, tensor.bytes, file) != tensor.bytes)
        fail("an input cannot be read");
    fclose(file);
    return tensor;
}

static void write_output(int number, const trivet_tensor *tensor) {
    FILE *file = numbered("output", number, "wb");
    if (fwrite(tensor->data, 1, tensor->bytes, file) != tensor->bytes || fclose(file))
        fail("an output cannot be written");
    for (int axis = 0; axis < tensor->rank; axis++) printf("%lld ", (long long)tensor->shape[axis]);
    printf("\n");
}

int main(int argc, char **argv) {
    trivet_tensor inputs[NET_INPUTS + 1], outputs[NET_OUTPUTS] = {{0}};
    if (argc != NET_INPUTS + 1) fail("give a shape for each input");
    for (int i = 0; i < NET_INPUTS; i++) inputs[i] = read_input(i, argv[i + 1]);

    net_model *model;
    trivet_error error;
    if (net_load(&(trivet_options){.threads = 2}, &model, &error)) fail(error.message);
    if (net_run(model, inputs, outputs, &error)) fail(error.message);
    net_unload(model);

    for (int i = 0; i < NET_OUTPUTS; i++) write_output(i, &outputs[i]);
    for (int i = 0; i < NET_OUTPUTS; i++) free(outputs[i].data);
    for (int i = 0; i < NET_INPUTS; i++) free(inputs[i].data);
    return 0;
}
