# Usage: awk -f links.awk PAGE.md...
# Fails if a relative link names no file, or its anchor no heading.

# As GitHub makes it: a repeated one gets a number.
function add_anchor(heading,    repeats) {
    sub(/^#+ /, "", heading)
    gsub(/\]\([^)]*\)/, "", heading)
    heading = tolower(heading)
    gsub(/[^a-z0-9_ -]/, "", heading)
    gsub(/ /, "-", heading)
    repeats = anchors[FILENAME "#" heading]++
    if (repeats)
        anchors[FILENAME "#" heading "-" repeats] = 1
}

function resolved(target,    path) {
    if (target ~ /^#/)
        return FILENAME target
    path = FILENAME
    sub(/[^\/]*$/, "", path)
    path = path target
    while (path !~ /^\.\./ && sub(/[^\/]+\/\.\.\//, "", path))
        ;
    return path
}

function exists(path) {
    if (path ~ /#/)
        return path in anchors
    return path ~ /^[A-Za-z0-9_][A-Za-z0-9_.\/-]*$/ && system("test -e " path) == 0
}

FNR == 1 { in_block = 0 }
{ sub(/\r$/, "") }
/^ *```/ { in_block = !in_block }
in_block { next }
/^#+ / { add_anchor($0) }

{
    rest = $0
    gsub(/`[^`]*`/, "", rest)
    while (match(rest, /\]\([^)]*/)) {
        target = substr(rest, RSTART + 2, RLENGTH - 2)
        rest = substr(rest, RSTART + RLENGTH)
        if (target !~ /^[a-z]+:/) {
            paths[++links] = resolved(target)
            places[links] = FILENAME ":" FNR ": " target
        }
    }
}

END {
    for (i = 1; i <= links; i++)
        if (!exists(paths[i])) {
            print places[i] " leads nowhere"
            broken++
        }
    printf "%d links, %d broken\n", links, broken
    exit broken || !links
}
