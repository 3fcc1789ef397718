/* Embeds token ids with a BERT-like encoder that trivet exported, and prints the mean vector.
 *
 *     trivet export hf://sentence-transformers/all-MiniLM-L6-v2/onnx/model.onnx -o encoder.o
 *     cc examples/c/embed.c encoder.o -I. -pthread -o embed
 *     ./embed 101 7592 2088 102
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "encoder.h"

enum { MOST_TOKENS = 512, SHOWN = 8 };

static void print_mean(const trivet_tensor *vectors) {
    const float *values = (const float *)vectors->data;
    int64_t length = vectors->shape[1], width = vectors->shape[2];
    printf("%lld tokens, %lld wide:", (long long)length, (long long)width);
    for (int64_t column = 0; column < width && column < SHOWN; column++) {
        double sum = 0;
        for (int64_t row = 0; row < length; row++) sum += values[row * width + column];
        printf(" %.6f", sum / length);
    }
    printf(" ...\n");
}

int main(int argc, char **argv) {
    static int64_t ids[MOST_TOKENS], ones[MOST_TOKENS], zeros[MOST_TOKENS];
    int length = argc - 1;
    if (length < 1 || length > MOST_TOKENS) {
        fprintf(stderr, "usage: %s TOKEN_ID... (at most %d)\n", argv[0], MOST_TOKENS);
        return 2;
    }
    for (int i = 0; i < length; i++) {
        ids[i] = atoll(argv[i + 1]);
        ones[i] = 1;
    }

    /* Encoders order their inputs as they like, so go by the names. */
    const trivet_description *about = encoder_describe();
    trivet_tensor inputs[ENCODER_INPUTS];
    for (int i = 0; i < ENCODER_INPUTS; i++) {
        const char *name = about->inputs[i].name;
        int64_t *data = strstr(name, "mask") ? ones : strstr(name, "type") ? zeros : ids;
        inputs[i] = (trivet_tensor){data, sizeof ids, TRIVET_INT64, 2, {1, length}};
    }

    encoder_model *model;
    trivet_tensor outputs[ENCODER_OUTPUTS] = {{0}}; /* with no data, the run allocates them */
    trivet_error error;
    trivet_status status = encoder_load(NULL, &model, &error);
    if (status == TRIVET_OK) status = encoder_run(model, inputs, outputs, &error);
    encoder_unload(model);
    if (status != TRIVET_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    print_mean(&outputs[0]);
    for (int i = 0; i < ENCODER_OUTPUTS; i++) free(outputs[i].data);
    return 0;
}
