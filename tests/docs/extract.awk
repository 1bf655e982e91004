# Usage: awk -v out=FOLDER -f extract.awk PAGE.md... SCAFFOLD...
#
# Writes the samples that the scaffolds include into FOLDER. `#include "PAGE.WORD.PART"` is a part of
# the first block in PAGE.md that holds WORD, so prose and headings can change freely.
#
#   .h     the functions that a C or C++ block defines, and its #includes
#   .inc   the rest of that block
#   .text  any other block, as a C string
#
# samples.h lists the code and JSON that no scaffold includes, and the pages' `tgraph` commands.

function quoted(text) {
    gsub(/["\\]/, "\\\\&", text)
    return "\"" text "\""
}

function open_block() {
    block = ++blocks
    language[block] = substr($1, 4)
    page[block] = FILENAME
    sub(/.*\//, "", page[block])
    first_line[block] = FNR
    in_definition = 0
}

function part_of_line() {
    if (language[block] != "c" && language[block] != "cpp")
        return "text"
    if (/^#include/)
        return "h"
    if (!in_definition && !/^(static|void) /)
        return "inc"
    in_definition = !/^[^ ].*[;}]$|^}/
    return "h"
}

function add_line(    part, text) {
    whole[block] = whole[block] $0 "\n"
    if (language[block] == "sh" && /^tgraph /) {
        text = $0
        sub(/ +#.*/, "", text)
        commands = commands " \\\n    " quoted(text) ","
    }
    part = part_of_line()
    if (part == "text")
        text = quoted($0) " \"\\n\""
    else if (!NF)
        return
    else
        text = "#line " FNR " " quoted(FILENAME) "\n" $0
    parts[block, part] = parts[block, part] text "\n"
}

function write_part(name,    words, i, text) {
    split(name, words, ".")
    text = "#error " quoted("no sample in " words[1] ".md fits " name) "\n"
    for (i = 1; i <= blocks; i++)
        if (page[i] == words[1] ".md" && (i, words[3]) in parts && index(whole[i], words[2])) {
            text = parts[i, words[3]]
            included[i, words[3]] = 1
            break
        }
    printf "%s", text >(out "/" name)
    close(out "/" name)
}

function is_left_out(i, part) {
    return (i, part) in parts && !((i, part) in included)
}

FNR == 1 {
    block = 0
    path = FILENAME
    gsub(/ /, "\\\\&", path)
    inputs = inputs " " path
    # A new page or scaffold changes its folder.
    sub(/\/[^\/]*$/, "", path)
    if (path ~ /\/docs$/ && !folders[path]++)
        inputs = inputs " " path
}

{ sub(/\r$/, "") }

FILENAME ~ /\.md$/ {
    if (/^ *```/ && block)
        block = 0
    else if (/^ *```/)
        open_block()
    else if (block)
        add_line()
    next
}

/^#include "[A-Za-z0-9_-]+\.[A-Za-z0-9_]+\.(h|inc|text)"/ {
    split($0, fields, "\"")
    write_part(fields[2])
}

END {
    for (i = 1; i <= blocks; i++)
        if (is_left_out(i, "h") || is_left_out(i, "inc") || (language[i] == "json" && is_left_out(i, "text")))
            unchecked = unchecked " " page[i] ":" first_line[i]
    header = out "/samples.h"
    print "#define UNCHECKED_SAMPLES " quoted(unchecked) >header
    print "#define COMMAND_LINES" commands >header
    print header ":" inputs >(out "/samples.d")
}
