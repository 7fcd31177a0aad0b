/* The main of a program that calls one function for Python: `program SYMBOL [f|i]HEX...`.

   x86-64 and Arm both pass the first 8 floats in registers of their own, and all else in order, 8 bytes to a place. So
   one signature serves every function of pointers and numbers. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define EIGHT(a, at) a[at], a[at + 1], a[at + 2], a[at + 3], a[at + 4], a[at + 5], a[at + 6], a[at + 7]
#define EIGHT_OF(T) T, T, T, T, T, T, T, T
typedef void Function(EIGHT_OF(double), EIGHT_OF(size_t), EIGHT_OF(size_t), EIGHT_OF(size_t));

int main(int count, char **words) {
    double floats[8] = {0};
    size_t others[24] = {0}, float_count = 0, other_count = 0;
    Function *function = count > 1 ? (Function *)dlsym(dlopen(NULL, RTLD_NOW), words[1]) : NULL;
    if (!function) return 1;
    for (int at = 2; at < count; at++) {
        size_t bits = strtoull(words[at] + 1, NULL, 16);
        if (words[at][0] == 'f') memcpy(&floats[float_count++], &bits, sizeof bits);
        else others[other_count++] = bits;
    }
    function(EIGHT(floats, 0), EIGHT(others, 0), EIGHT(others, 8), EIGHT(others, 16));
    return 0;
}
