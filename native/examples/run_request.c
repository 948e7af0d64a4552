/* Runs one request. FOLDER is a bundle or a build of examples/centring.onnxtxt, which takes the mean off each row. */
#include <graphgear.h>
#include <stdio.h>
#include <stdlib.h>

static void check(gg_status status) {
    if (status == GG_OK) return;
    fprintf(stderr, "error: %s\n", gg_last_error());
    exit(2);
}

int main(int argc, char** argv) {
    if (argc != 2) {
        fputs("usage: run_request FOLDER\n", stderr);
        return 2;
    }
    gg_session* session = NULL;
    check(gg_open(argv[1], NULL, &session));

    float signal[] = {1, 2, 6};
    const int64_t shape[] = {1, 3};
    const gg_tensor input = {"signal", GG_FLOAT32, 2, shape, signal, sizeof signal};
    gg_outputs* outputs = NULL;
    check(gg_run(session, &input, 1, &outputs));

    size_t count = 0;
    const float* centred = gg_tensors(outputs, &count)[0].data;
    printf("centred: %.1f %.1f %.1f\n", centred[0], centred[1], centred[2]);

    gg_free_outputs(outputs);
    gg_close(session);
    return 0;
}
