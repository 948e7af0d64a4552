/* Generates from a state, always taking the best token. FOLDER is a decoder that was compiled with --carry, whose first
 * output is its logits in float32. It prints token numbers, as tokenising is the application's work. */
#include <graphgear.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 4096 };

static int64_t tokens[CONTEXT], mask[CONTEXT], positions[CONTEXT];

static void check(gg_status status) {
    if (status == GG_OK) return;
    fprintf(stderr, "error: %s\n", gg_last_error());
    exit(2);
}

static int has_input(const gg_session* session, const char* name) {
    size_t count = 0;
    const gg_tensor* ports = gg_input_ports(session, &count);
    for (size_t position = 0; position < count; ++position) {
        if (strcmp(ports[position].name, name) == 0) return 1;
    }
    return 0;
}

static int64_t best_last_token(const gg_tensor* logits) {
    const int64_t vocabulary = logits->shape[logits->rank - 1];
    const float* last = (const float*)logits->data + logits->bytes / sizeof(float) - vocabulary;
    int64_t best = 0;
    for (int64_t token = 1; token < vocabulary; ++token) {
        if (last[token] > last[best]) best = token;
    }
    return best;
}

/* Feeds the tokens from `past` up to `total`. The state has the cache of those before. */
static int64_t next_token(const gg_session* session, gg_state* state, int64_t past, int64_t total) {
    const int64_t fed[] = {1, total - past};
    const int64_t all[] = {1, total};
    const gg_tensor inputs[] = {
        {"input_ids", GG_INT64, 2, fed, tokens + past, fed[1] * sizeof(int64_t)},
        {"attention_mask", GG_INT64, 2, all, mask, all[1] * sizeof(int64_t)},
        {"position_ids", GG_INT64, 2, fed, positions + past, fed[1] * sizeof(int64_t)},
    };
    gg_outputs* outputs = NULL;
    check(gg_step(state, inputs, has_input(session, "position_ids") ? 3 : 2, 0, &outputs));
    size_t count = 0;
    const int64_t token = best_last_token(gg_tensors(outputs, &count));
    gg_free_outputs(outputs);
    return token;
}

int main(int argc, char** argv) {
    const int64_t prompt = argc - 3;
    const int64_t wanted = prompt > 0 ? strtoll(argv[2], NULL, 10) : 0;
    if (wanted < 1 || wanted > CONTEXT - prompt) {
        fprintf(stderr, "usage: generate FOLDER COUNT TOKEN...\nThere may be %d tokens in all.\n", CONTEXT);
        return 2;
    }
    for (int64_t position = 0; position < CONTEXT; ++position) {
        tokens[position] = position < prompt ? strtoll(argv[3 + position], NULL, 10) : 0;
        mask[position] = 1;
        positions[position] = position;
    }

    gg_session* session = NULL;
    gg_state* state = NULL;
    check(gg_open(argv[1], NULL, &session));
    check(gg_new_state(session, &state));
    int64_t past = 0;
    for (int64_t total = prompt; total < prompt + wanted; ++total) {
        tokens[total] = next_token(session, state, past, total);
        printf("%lld\n", (long long)tokens[total]);
        past = total;
    }
    gg_free_state(state);
    gg_close(session);
    return 0;
}
