//! The routes and uses of C, which C++ has too.

use super::program::Subject::{Pair, Record, Scalar};
use super::program::{Language, Route, Use, any_use, integer_use, route};
use super::records::Syntax;

pub const LANGUAGE: Language = Language {
    syntax: Syntax::C,
    file: "names.c",
    prelude: concat!("#include <stdlib.h>\n", include_str!("prelude.h")),
    init: "OPAQUE void init@($R *record) { $W keep(record); }",
    function: "OPAQUE void case@(void) {\n$B\nnote(0);\n}",
    main: "int main(void) {\n$B}\n",
    routes: &[ROUTES, HAZARDS],
    uses: USES,
};

pub const USES: &[Use] = &[
    any_use(&[], "if ($E $C) note(1);"),
    any_use(&[], "if ($E $C) note(1);"),
    any_use(&[], "if (pick(1) && $E $C) note(1);"),
    any_use(&[], "int scale = pick(1);\n if ($E + scale $C) note(scale);"),
    any_use(&["copy"], "$T copy = $E;\n if (copy $C) note(1);"),
    any_use(&["kept"], "$T kept = $E;\n note(2);\n if (kept $C) note(1);"),
    any_use(&["sum"], "int scale = pick(1);\n $T sum = $E + scale;\n if (sum $C) note(scale);"),
    any_use(&["verdict"], "int verdict = $E $C;\n note(2);\n if (verdict) note(1);"),
    any_use(
        &["level"],
        "OPAQUE void judge@(int known, $T level) {\n if (level $C) note(known);\n note(0); } --- judge@(pick(1), $E);",
    ),
    any_use(
        &["sample"],
        "static inline void test@($T sample) {\n if (sample $C) note(1);\n } --- test@($E);",
    ),
    integer_use(&[], "note(lookup[$E & 7]);"),
    integer_use(&[], "if ($E & 6) note(1);"),
];

pub const ROUTES: &[Route] = &[
    route(Record, "local.", &["local."], "$R local;\n init@(&local);\n $U"),
    route(
        Record,
        "grid[$J][index].",
        &["grid[$J][$I]."],
        "$R grid[5][5];\n int index = pick($I);\n init@(&grid[$J][index]);\n $U",
    ),
    route(
        Record,
        "global@.",
        &["global@.", "draft."],
        "
        $R global@;
        OPAQUE void load@(void) { $R draft; init@(&draft); global@ = draft; }
        --- load@();\n $U",
    ),
    route(Record, "peer->", &["peer->"], "$R *peer = NEW($R, 1);\n init@(peer);\n $U"),
    route(
        Record,
        "peer->",
        &["peer->", "made->"],
        "
        OPAQUE void visit@(const $R *peer) {\n $U\n note(0); }
        --- $R *made = NEW($R, 1);\n init@(made);\n visit@(made);",
    ),
    route(
        Record,
        "peer->",
        &["peer->", "local."],
        "
        OPAQUE void visit@(int first, const $R *peer) {\n $U\n note(first); }
        --- $R local;\n init@(&local);\n visit@(0, &local);",
    ),
    route(
        Record,
        "inlined->",
        &["inlined->", "made->"],
        "
        static inline void visit@(const $R *inlined) {\n $U\n }
        --- $R *made = NEW($R, 1);\n init@(made);\n visit@(made);",
    ),
    route(
        Record,
        "queue->last->",
        &["queue->last->", "made->last->"],
        "
        struct Queue@ { $R *first, *last; };
        OPAQUE void visit@(struct Queue@ *queue) {\n $U\n note(0); }
        --- struct Queue@ *made = NEW(struct Queue@, 1);
        made->first = made->last = NEW($R, 1);\n init@(made->last);\n visit@(made);",
    ),
    route(
        Record,
        "items[index].",
        &["items[$I].", "all[$I]."],
        "
        OPAQUE void visit@(const $R *items, int index) {\n $U\n note(0); }
        --- $R *all = NEW($R, 5);\n init@(all + $I);\n visit@(all, $I);",
    ),
    route(
        Record,
        "items[$I].",
        &["items[$I]."],
        "
        $R *items = NEW($R, 5);\n for (int i = 0; i < 5; i++) init@(&items[i]);\n $U",
    ),
    route(
        Record,
        "items[i].",
        &["items[$I].", "all[$I]."],
        "
        OPAQUE void visit@(const $R *items, int count) {
            for (int i = 0; i < count; i++) {\n $U\n }\n note(0); }
        --- $R *all = NEW($R, 5);\n clear(all, $I * sizeof *all);\n init@(all + $I);\n visit@(all, $I + 1);",
    ),
    route(
        Record,
        "node->item.",
        &["node->item.", "head->next->item."],
        "
        struct Node@ { struct Node@ *next; $R item; };
        --- struct Node@ *head = NEW(struct Node@, 1);\n clear(head, sizeof *head);
        head->next = NEW(struct Node@, 1);\n head->next->next = 0;\n init@(&head->next->item);
        for (struct Node@ *node = head; node; node = node->next) {\n $U\n }",
    ),
    route(
        Record,
        "slots[$I]->",
        &["slots[$I]->"],
        "
        $R **slots = NEW($R *, 5);\n for (int i = 0; i < 5; i++) init@(slots[i] = NEW($R, 1));\n $U",
    ),
    route(
        Record,
        "packet->data[$I].",
        &["packet->data[$I]."],
        "
        struct Packet@ { long length; $R data[]; };
        --- struct Packet@ *packet = (struct Packet@ *)fresh(sizeof *packet + 5 * sizeof($R));
        packet->length = 5;\n init@(&packet->data[$I]);\n $U",
    ),
    route(
        Record,
        "passed.",
        &["passed.", "local."],
        "
        OPAQUE void visit@($R passed) {\n $U\n note(0); }
        --- $R local;\n init@(&local);\n visit@(local);",
    ),
    route(
        Pair,
        "passed.",
        &["passed.", "made->"],
        "
        OPAQUE void visit@($R passed) {\n $U\n note(0); }
        --- $R *made = NEW($R, 1);\n init@(made);\n visit@(*made);",
    ),
    route(
        Pair,
        "result.",
        &["result.", "draft.", "make@(...)."],
        "
        OPAQUE $R make@(void) { $R draft; init@(&draft); return draft; }
        --- $R result = make@();\n $U",
    ),
    route(
        Record,
        "snapshot.",
        &["snapshot.", "made->"],
        "$R *made = NEW($R, 1);\n init@(made);\n $R snapshot = *made;\n $U",
    ),
    route(
        Record,
        "find@(table, $I)->",
        &["table[$I].", "find@(...)->"],
        "
        OPAQUE $R *find@($R *all, int key) { return all + key; }
        --- $R *table = NEW($R, 5);\n init@(table + $I);\n $U",
    ),
    route(
        Scalar,
        "samples[$I]",
        &["samples[$I]"],
        "$T *samples = NEW($T, 5);\n samples[$J] = 1;\n keep(samples);\n $U",
    ),
    route(
        Scalar,
        "rows[$J][$I]",
        &["rows[$J][$I]"],
        "$T **rows = NEW($T *, 5);\n rows[$J] = NEW($T, 5);\n keep(rows);\n $U",
    ),
    route(Scalar, "answer", &["answer"], "$T answer;\n keep(&answer);\n $U"),
];

/// Routes on which another name also fits the bytes.
pub const HAZARDS: &[Route] = &[
    route(Scalar, "body[$I]", &["body[$I]"], "
        struct Header@ { int kind, length; };
        OPAQUE void visit@(struct Header@ *header) {\n $T *body = ($T *)(header + 1);\n $U\n note(0); }
        --- struct Header@ *message = (struct Header@ *)fresh(sizeof *message + 8 * sizeof($T));
        message->kind = 1, message->length = 8;\n visit@(message);"),
    route(Record, "((struct Whole@ *)base)->extra.", &["whole->extra."], "
        struct Base@ { $R common; };\n struct Whole@ { struct Base@ base; $R extra; };
        OPAQUE void visit@(struct Base@ *base) {\n $U\n note(0); }
        --- struct Whole@ *whole = NEW(struct Whole@, 1);\n clear(whole, sizeof whole->base);
        init@(&whole->extra);\n visit@(&whole->base);\n keep(whole);"),
    route(Record, "current->", &["current->"], "
        struct Former@ { int cells[256]; };
        --- void *slot = fresh(sizeof(struct Former@));
        struct Former@ *former = (struct Former@ *)slot;\n keep(former);
        $R *current = ($R *)slot;\n init@(current);\n $U\n keep(former);"),
    route(Record, "(($R *)context)->", &["job->"], "
        OPAQUE void visit@(void *context) {\n $U\n note(0); }
        --- $R *job = NEW($R, 1);\n init@(job);\n visit@(job);\n keep(job);"),
    route(Scalar, "first", &["first", "left->value", "cells[0]->value"], "
        struct Cell@ { long key; $T value; };\n $T sink@;
        --- struct Cell@ *cells[2];\n for (int i = 0, count = pick(2); i < count; i++) cells[i] = NEW(struct Cell@, 1);
        struct Cell@ *left = cells[0], *right = cells[1];
        $T first = left->value;\n sink@ = right->value;\n keep(&sink@);\n $U"),
    route(Record, "left->", &["left->", "both[0]->"], "
        $R sink@;
        --- $R *both[2];\n for (int i = 0, count = pick(2); i < count; i++) init@(both[i] = NEW($R, 1));
        $R *left = both[0], *right = both[1];\n sink@.$P = right->$P;\n $U\n keep(&sink@);"),
    route(Scalar, "saved", &["saved", "reply[$I]"], "
        $T saved;\n {\n $T reply[5];\n keep(reply);\n saved = reply[$I];\n }
        {\n long scratch[8];\n keep(scratch);\n $U\n keep(scratch);\n }"),
    route(Record, "later.", &["later."], "
        {\n long earlier[40];\n keep(earlier);\n }\n {\n $R later;\n init@(&later);\n $U\n }"),
    Route { storage: Some("arena"), ..route(Record, "placed->", &["placed->"], "
        long arena[128];\n $R *placed = ($R *)hide(arena);\n init@(placed);\n $U") },
];
