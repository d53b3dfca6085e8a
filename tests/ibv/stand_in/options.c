/* Options, counts, calls that fail on request, and the check for leaks. */
#include "stand_in.h"

#include <time.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
long model;

static struct { const char *name; long value; } counts[96];
static long objects;
static pid_t owner;
static const char *options;

__attribute__((constructor)) static void load(void) {
    options = strdup(getenv("VERBS_STAND_IN") ? getenv("VERBS_STAND_IN") : "");
    model = option("model", 0);
}

const char *option_text(const char *name) {
    size_t length = strlen(name);
    for (const char *word = options; (word = strstr(word, name)); word++)
        if ((word == options || word[-1] == ' ') && word[length] == '=') return word + length + 1;
    return NULL;
}

long option(const char *name, long otherwise) { return port_option(name, 0, 1, otherwise); }

/* The last value in a list serves the remaining ports. */
long port_option(const char *name, int device, int port, long otherwise) {
    char *text = (char *)option_text(name);
    if (!text) return otherwise;
    long value = strtol(text, &text, 0);
    for (long skip = (device ? device * option("ports", 1) : 0) + port - 1; skip > 0 && *text == ','; skip--)
        value = strtol(text + 1, &text, 0);
    return value;
}

static long *counter(const char *name) {
    int index = 0;
    while (counts[index].name && strcmp(counts[index].name, name)) index++;
    counts[index].name = name;
    return &counts[index].value;
}

void count(const char *name, long by) { *counter(name) += by; }

void note(const char *name, long value) { *counter(name) = value; }

void gauge(const char *name, const char *peak, long by) {
    count(name, by);
    if (*counter(name) > *counter(peak)) note(peak, *counter(name));
}

bool fails(const char *call) {
    long use = ++*counter(call);
    const char *fault = option_text("fail");
    size_t length = strlen(call);
    if (!fault || strncmp(fault, call, length) || fault[length] != ':') return false;
    long first = atol(fault + length + 1);
    if (use != first && !(use > first && option("sticky", 0))) return false;
    errno = (int)option("errno", EIO);
    return true;
}

void require(bool holds, const char *rule) {
    if (holds) return;
    fprintf(stderr, "stand-in: violation: %s\n", rule);
    abort();
}

void *create(size_t size) {
    owner = getpid();
    objects++;
    return calloc(1, size);
}

void destroy(void *object) {
    objects--;
    free(object);
}

void *refuse(int error) {
    errno = error;
    return NULL;
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

void wait_until(uint64_t time) {
    pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &(struct timespec){time / 1000000000, time % 1000000000});
}

__attribute__((destructor)) static void report(void) {
    if (owner != getpid()) return;
    long events = *counter("unacknowledged_events");
    if (objects || events) fprintf(stderr, "stand-in: leak: %ld objects, %ld events\n", objects, events);
    for (int index = 0; counts[index].name && option("report", 0); index++)
        fprintf(stderr, "stand-in: count %s %ld\n", counts[index].name, counts[index].value);
}
