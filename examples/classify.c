/* Image classification with ResNet-18, in C, with no Python at run time.
 *
 *   python examples/export_resnet.py build
 *   stepwell compile build/resnet18.mlir --bind build/resnet18.safetensors -o build/resnet18.o
 *   cc -std=c99 -Wall -Werror -O2 -Ibuild examples/classify.c build/resnet18.o -lm -pthread -o build/classify
 *   build/classify photo.ppm build/labels.txt
 *
 * The picture is a binary PPM of any size, which `convert photo.jpg photo.ppm` makes.
 */
#define _POSIX_C_SOURCE 200809L

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "resnet18.h"

enum { SIDE = 224, CLASSES = RESNET18_MAIN_OUT0_COUNT, LARGEST_SIDE = 16384, SHOWN = 5 };

static void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

/* The next number of a PPM header, or 0. The one space after it is read too. */
static int header_number(FILE *file) {
    int c, number = 0;
    while (isspace(c = getc(file)) || c == '#')
        if (c == '#')
            while ((c = getc(file)) != '\n' && c != EOF) {}
    for (; isdigit(c) && number <= LARGEST_SIDE; c = getc(file)) number = 10 * number + c - '0';
    return number <= LARGEST_SIDE ? number : 0;
}

/* The middle square of a picture, scaled to SIDE by averaging. */
static void read_picture(const char *path, uint8_t pixels[SIDE][SIDE][3]) {
    FILE *file = fopen(path, "rb");
    if (!file) fail(path, "cannot open it");
    if (getc(file) != 'P' || getc(file) != '6') fail(path, "expected a binary PPM (P6)");
    int width = header_number(file), height = header_number(file);
    if (!width || !height || header_number(file) != 255) fail(path, "expected 8-bit samples, and at most 16384 a side");
    size_t count = (size_t)width * height;
    uint8_t(*picture)[width][3] = malloc(3 * count);
    if (!picture || fread(picture, 3, count, file) != count) fail(path, "cannot read all of it");
    fclose(file);

    int side = width < height ? width : height, top = (height - side) / 2, left = (width - side) / 2;
    int box = side < SIDE ? 1 : side / SIDE;
    for (int y = 0; y < SIDE; y++)
        for (int x = 0; x < SIDE; x++)
            for (int channel = 0; channel < 3; channel++) {
                int sum = 0;
                for (int i = 0; i < box * box; i++)
                    sum += picture[top + y * side / SIDE + i / box][left + x * side / SIDE + i % box][channel];
                pixels[y][x][channel] = (uint8_t)(sum / (box * box));
            }
    free(picture);
}

static void print_likeliest(float chances[CLASSES], const char *labels_path) {
    static char labels[CLASSES][256];
    FILE *file = fopen(labels_path, "r");
    for (int i = 0; i < CLASSES; i++)
        if (!file || fscanf(file, " %255[^\r\n]", labels[i]) != 1) fail(labels_path, "expected a line for each class");
    fclose(file);
    for (int rank = 0; rank < SHOWN; rank++) {
        int best = 0;
        for (int i = 1; i < CLASSES; i++)
            if (chances[i] > chances[best]) best = i;
        printf("%8.4f%%  %s\n", 100 * chances[best], labels[best]);
        chances[best] = -1;
    }
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * now.tv_sec + 1e-6 * now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 4) fail("usage", "classify PICTURE.ppm LABELS.txt [RUNS]");
    static uint8_t pixels[SIDE][SIDE][3];
    static float chances[CLASSES];
    read_picture(argv[1], pixels);

    resnet18_context context = {0};
    context.workspace = malloc(RESNET18_WORKSPACE_BYTES);
    context.pool = resnet18_pool_create((int)sysconf(_SC_NPROCESSORS_ONLN));

    int runs = argc > 3 && atoi(argv[3]) > 0 ? atoi(argv[3]) : 1;
    double fastest = 0;
    for (int run = 0; run < runs; run++) {
        double start = milliseconds();
        int status = resnet18_main(&context, &pixels[0][0][0], chances);
        double taken = milliseconds() - start;
        if (status != RESNET18_OK) fail("resnet18", resnet18_error(status));
        if (run == 0 || taken < fastest) fastest = taken;
    }

    resnet18_pool_destroy(context.pool);
    free(context.workspace);
    print_likeliest(chances, argv[2]);
    printf("ran in %.1f ms\n", fastest);
    return 0;
}
