/* csvgrid: prints CSV as an aligned table. */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { const char *text; size_t size; } Cell;
typedef struct { Cell *cells; size_t count; } Row;
typedef struct { bool numbers, words; size_t tail, width; } Column;

static bool header = true;
static char delimiter = ',';
static size_t limit;
static Row *rows;
static size_t row_count, column_count;

static void *checked(void *memory) {
    if (!memory) abort();
    return memory;
}

/* Makes room for one more item. The capacity is the next power of two. */
static void *grow(void *items, size_t count, size_t size) {
    return count & (count - 1) ? items : checked(realloc(items, (count ? 2 * count : 1) * size));
}

static void usage(void) {
    fputs("usage: csvgrid [-n] [-d CHAR] [-w WIDTH] [FILE]\n", stderr);
    exit(2);
}

static void malformed(size_t line, const char *why) {
    fprintf(stderr, "csvgrid: line %zu: %s\n", line, why);
    exit(1);
}

static const char *read_options(char **args) {
    for (; *args && (*args)[0] == '-' && (*args)[1]; args++) {
        const char *option = *args;
        if (!strcmp(option, "-n")) {
            header = false;
            continue;
        }
        const char *value = *++args;
        if (!value) usage();
        if (!strcmp(option, "-d")) {
            if (strlen(value) != 1 || (value[0] & 0x80) || strchr("\"\r\n", value[0])) usage();
            delimiter = value[0];
        } else if (!strcmp(option, "-w")) {
            limit = strtoul(value, NULL, 10);
            if (value[strspn(value, "0123456789")] || limit < 1 || limit > 1000) usage();
        } else {
            usage();
        }
    }
    if (args[0] && args[1]) usage();
    return args[0] ? args[0] : "-";
}

static char *read_file(const char *path, size_t *size) {
    FILE *file = strcmp(path, "-") ? fopen(path, "rb") : stdin;
    char *data = NULL;
    for (int c; file && (c = getc(file)) != EOF;) {
        data = grow(data, *size, 1);
        data[(*size)++] = (char)c;
    }
    if (!file || ferror(file)) {
        fprintf(stderr, "csvgrid: %s: %s\n", path, strerror(errno));
        exit(3);
    }
    return data;
}

static size_t line_end(const char *at, const char *end) {
    if (at < end && *at == '\n') return 1;
    return end - at >= 2 && at[0] == '\r' && at[1] == '\n' ? 2 : 0;
}

static bool field_ends(const char *at, const char *end) {
    return at == end || *at == delimiter || line_end(at, end);
}

/* Unquotes in place, and leaves the cursor just after the field. */
static Cell read_field(char **cursor, const char *end, size_t *line) {
    char *start = *cursor, *at = start, *out = start;
    if (at < end && *at == '"') {
        size_t opened = *line;
        for (at++;; *out++ = *at++) {
            if (at == end) malformed(opened, "quote is never closed");
            if (*at == '\n') ++*line;
            if (*at == '"' && (++at == end || *at != '"')) break;
        }
        if (!field_ends(at, end)) malformed(*line, "text after a closing quote");
    } else {
        while (!field_ends(at, end)) out = ++at;
    }
    *cursor = at;
    return (Cell){start, out - start};
}

static void read_rows(char *at, const char *end) {
    if (end - at >= 3 && !memcmp(at, "\xef\xbb\xbf", 3)) at += 3;
    for (size_t line = 1; at < end; at += line_end(at, end), line++) {
        if (line_end(at, end)) continue;
        Row row = {0};
        for (;; at++) {
            row.cells = grow(row.cells, row.count, sizeof(Cell));
            row.cells[row.count++] = read_field(&at, end, &line);
            if (at == end || *at != delimiter) break;
        }
        rows = grow(rows, row_count, sizeof(Row));
        rows[row_count++] = row;
        if (row.count > column_count) column_count = row.count;
    }
}

static Cell cell_at(size_t r, size_t c) {
    return c < rows[r].count ? rows[r].cells[c] : (Cell){"", 0};
}

static bool skip_digits(Cell cell, size_t *at) {
    size_t start = *at;
    while (*at < cell.size && cell.text[*at] >= '0' && cell.text[*at] <= '9') ++*at;
    return *at > start;
}

static bool is_number(Cell cell, size_t *tail) {
    size_t at = cell.size && cell.text[0] == '-';
    if (!skip_digits(cell, &at)) return false;
    *tail = cell.size - at;
    return !*tail || (cell.text[at++] == '.' && skip_digits(cell, &at) && at == cell.size);
}

/* Returns the width of the longest beginning that fits in `room`, and prints that if asked. */
static size_t show(Cell cell, size_t room, bool print) {
    static const char special[] = "\\|\n\r\t", letters[] = "\\|nrt";
    size_t width = 0;
    for (size_t at = 0; at < cell.size; at++) {
        unsigned char c = cell.text[at];
        const char *found = c ? strchr(special, c) : NULL;
        char shown[5] = {(char)c};
        size_t step = (c & 0xc0) != 0x80;
        if (found) step = sprintf(shown, "\\%c", letters[found - special]);
        else if (c < 0x20 || c == 0x7f) step = sprintf(shown, "\\x%02x", c);
        if (width + step > room) break;
        width += step;
        if (print) fputs(shown, stdout);
    }
    return width;
}

static void repeat(char c, size_t count) {
    while (count--) putchar(c);
}

static bool numeric(Column column) {
    return column.numbers && !column.words;
}

/* Returns a cell's width after shortening and lining up, and prints it if asked. */
static size_t place(size_t r, size_t c, Column column, bool print) {
    Cell cell = cell_at(r, c);
    size_t tail;
    if (numeric(column) && r >= header && is_number(cell, &tail)) {
        show(cell, cell.size, print);
        if (print) repeat(' ', column.tail - tail);
        return cell.size + column.tail - tail;
    }
    size_t width = show(cell, (size_t)-1, false);
    if (!limit || width <= limit) return show(cell, width, print);
    width = show(cell, limit - 1, print);
    if (print) fputs("…", stdout);
    return width + 1;
}

static Column measure(size_t c) {
    Column column = {.width = 1};
    for (size_t r = header, tail; r < row_count; r++) {
        if (is_number(cell_at(r, c), &tail)) {
            column.numbers = true;
            if (tail > column.tail) column.tail = tail;
        } else if (cell_at(r, c).size) {
            column.words = true;
        }
    }
    for (size_t r = 0; r < row_count; r++) {
        size_t width = place(r, c, column, false);
        if (width > column.width) column.width = width;
    }
    return column;
}

static void print_row(size_t r, const Column *columns) {
    for (size_t c = 0; c < column_count; c++) {
        size_t padding = columns[c].width - place(r, c, columns[c], false);
        putchar('|');
        repeat(' ', 1 + (numeric(columns[c]) ? padding : 0));
        place(r, c, columns[c], true);
        repeat(' ', 1 + (numeric(columns[c]) ? 0 : padding));
    }
    puts("|");
}

static void print_rule(const Column *columns) {
    for (size_t c = 0; c < column_count; c++) {
        putchar('|');
        repeat('-', columns[c].width + 1);
        putchar(numeric(columns[c]) ? ':' : '-');
    }
    puts("|");
}

int main(int argc, char **argv) {
    if (argc < 1) usage();
    size_t size = 0;
    char *data = read_file(read_options(argv + 1), &size);
    if (size) read_rows(data, data + size);
    Column *columns = checked(calloc(column_count + 1, sizeof(Column)));
    for (size_t c = 0; c < column_count; c++) columns[c] = measure(c);
    for (size_t r = 0; r < row_count; r++) {
        print_row(r, columns);
        if (header && r == 0) print_rule(columns);
    }
    return 0;
}
