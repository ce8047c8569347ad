// Proves an input file through the C library: once blocking, once as a job, once cancelled and once too late.
//
//     cc prove.c $(pkg-config --cflags --libs ringprover) -o prove && ./prove INPUT

#include <ringprover.h>
#include <stdio.h>
#include <stdlib.h>

static char *message;

static void expect(RingproverStatus wanted, RingproverStatus status, const char *what) {
    if (status != wanted) {
        fprintf(stderr, "%s: status %d instead of %d: %s\n", what, status, wanted, message ? message : "");
        exit(1);
    }
    printf("%s: %s\n", what, message ? message : "ok");
    ringprover_string_free(message);
    message = NULL;
}

static void log_line(int32_t level, const char *line) {
    fprintf(stderr, "ringprover [%d] %s\n", level, line);
}

static RingproverInput *read_input(const char *path) {
    FILE *file = fopen(path, "rb");
    long length = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint8_t *data = length > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc(length) : NULL;
    if (!data || fread(data, length, 1, file) != 1) {
        fprintf(stderr, "cannot read %s\n", path);
        exit(2);
    }
    fclose(file);

    RingproverInput *input;
    RingproverBytes half = {data, length / 2}, whole = {data, length};
    expect(RINGPROVER_STATUS_BAD_INPUT, ringprover_input_parse(half, NULL, NULL, &input, &message), "half the file");
    expect(RINGPROVER_STATUS_OK, ringprover_input_parse(whole, NULL, NULL, &input, &message), "parse");
    free(data);
    return input;
}

static RingproverStatus verify(const RingproverInput *input, RingproverBuffer proof) {
    return ringprover_verify(input, (RingproverBytes){proof.data, proof.length}, &message);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s INPUT\n", argv[0]);
        return 2;
    }
    printf("ringprover %s\n", ringprover_version());
    expect(RINGPROVER_STATUS_OK, ringprover_log_to(log_line, 2, &message), "log");
    RingproverInput *input = read_input(argv[1]);

    RingproverEngine *engine;
    RingproverSetting settings[] = {{"RINGPROVER_GPU_WORKERS", "2"}};
    expect(RINGPROVER_STATUS_OK, ringprover_engine_start(settings, 1, &engine, &message), "start");

    RingproverBuffer proof;
    expect(RINGPROVER_STATUS_OK, ringprover_prove(engine, input, RINGPROVER_PRIORITY_DEFAULT, &proof, &message), "prove");
    expect(RINGPROVER_STATUS_OK, verify(input, proof), "verify");
    proof.data[0] ^= 0x20;  // The sign of the first point.
    expect(RINGPROVER_STATUS_UNVERIFIED, verify(input, proof), "verify a changed proof");
    ringprover_buffer_free(&proof);

    RingproverJob *job, *spare;
    expect(RINGPROVER_STATUS_OK, ringprover_submit(engine, input, RINGPROVER_PRIORITY_HIGH, &job, &message), "submit");
    expect(RINGPROVER_STATUS_OK, ringprover_submit(engine, input, RINGPROVER_PRIORITY_LOW, &spare, &message), "submit");
    RingproverStatus ending = ringprover_job_cancel(spare) ? RINGPROVER_STATUS_CANCELLED : RINGPROVER_STATUS_OK;
    expect(ending, ringprover_job_wait(spare, -1, &proof, &message), "cancel");
    ringprover_buffer_free(&proof);
    ringprover_job_free(spare);

    RingproverStatus status;
    while ((status = ringprover_job_wait(job, 250, &proof, &message)) == RINGPROVER_STATUS_PENDING) {
        RingproverProgress progress = ringprover_job_progress(job);
        printf("%zu of %zu partitions\n", progress.proved, progress.partitions);
    }
    expect(RINGPROVER_STATUS_OK, status, "wait");
    status = ringprover_engine_verify(engine, input, (RingproverBytes){proof.data, proof.length}, &message);
    expect(RINGPROVER_STATUS_OK, status, "verify with the engine's keys");
    ringprover_buffer_free(&proof);

    RingproverJob *late;
    status = ringprover_submit_within(engine, input, RINGPROVER_PRIORITY_DEFAULT, 0, &late, &message);
    if (status == RINGPROVER_STATUS_OK) status = ringprover_job_wait(late, -1, &proof, &message);
    expect(RINGPROVER_STATUS_EXPIRED, status, "a deadline that has passed");
    ringprover_job_free(late);

    char *metrics;
    expect(RINGPROVER_STATUS_OK, ringprover_engine_metrics(engine, &metrics, &message), "metrics");
    ringprover_string_free(metrics);

    if (!ringprover_engine_shutdown(engine, 60000)) {
        fprintf(stderr, "an idle engine did not stop in time\n");
        return 1;
    }
    status = ringprover_prove(engine, input, RINGPROVER_PRIORITY_DEFAULT, &proof, &message);
    expect(RINGPROVER_STATUS_CANCELLED, status, "prove after a shutdown");
    ringprover_engine_free(engine);
    ringprover_job_free(job);
    ringprover_input_free(input);
    return 0;
}
