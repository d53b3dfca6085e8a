/* Linked into the stand-in verbs library, so that it takes its options from a file that differs from host to host. The
   environment cannot: the launcher sends the same one to all. */
#include <stdio.h>

__attribute__((visibility("hidden"))) char *getenv(const char *name) {
    static char options[256];
    (void)name;
    FILE *file = *options ? NULL : fopen("/run/hca", "r");
    if (file) {
        if (!fgets(options, sizeof options, file)) *options = 0;
        fclose(file);
    }
    return options;
}
