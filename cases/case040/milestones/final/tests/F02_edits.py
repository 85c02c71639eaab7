def test_set_replaces_and_adds(node):
    node("""
        same(edited({ a: [1, 2] }, set("a[1]", null), set("b", {}), set("b.c", 0)), { a: [1, null], b: { c: 0 } });
    """)


def test_set_can_replace_the_whole_document(node):
    node('same(edited(null, set("", [1]), set("[0]", false)), [false]);')


def test_set_makes_no_parents_and_lengthens_no_array(node):
    node("""
        for (const path of ["x.y", "a[1]", "a.x", "a[0].x", "[0]"]) {
          fails("NO_PLACE", () => edited({ a: [1] }, set(path, 1)), 0);
        }
    """)


def test_insert_works_at_both_ends(node):
    node('same(edited([1], insert("[0]", [0]), insert("[2]", 2)), [[0], 1, 2]);')


def test_insert_needs_a_position_in_an_array(node):
    node("""
        for (const path of ["a[2]", "b", "", "x[0]"]) fails("NO_PLACE", () => edited({ a: [1] }, insert(path, 1)), 0);
    """)


def test_remove_leaves_no_hole(node):
    node('same(edited({ a: [1, 2, 3], b: null }, remove("a[1]"), remove("b")), { a: [1, 3] });')


def test_remove_needs_a_place_that_exists(node):
    node("""
        for (const path of ["", "a[1]", "toString"]) fails("NO_PLACE", () => edited({ a: [1] }, remove(path)), 0);
    """)


def test_move_counts_positions_after_the_removal(node):
    node("""
        same(edited([1, 2, 3], move("[0]", "[2]")), [2, 3, 1]);
        same(edited([1, [2], [3]], move("[0]", "[1][0]")), [[2], [1, 3]]);
        fails("NO_PLACE", () => edited([1, 2, 3], move("[0]", "[3]")), 0);
    """)


def test_move_to_a_key_overwrites(node):
    node("""
        same(edited({ a: [null], b: 2 }, move("a[0]", "b")), { a: [], b: null });
        same(edited({ a: { b: 1 } }, move("a", "")), { b: 1 });
    """)


def test_object_cannot_move_into_itself(node):
    node('fails("NO_PLACE", () => edited({ a: {} }, move("a", "a.b")), 0);')


def test_expect_ignores_the_order_of_keys(node):
    node("""
        const doc = { a: { x: 1, y: [null, { p: 1, q: 2 }] } };
        is(edited(doc, expect("a", { y: [null, { q: 2, p: 1 }], x: 1 })), doc);
    """)


def test_expect_tells_similar_values_apart(node):
    node("""
        const pairs = [[1, "1"], [[], {}], [null, {}], [[1, 2], [2, 1]], [{ a: null }, { b: null }], [{}, { a: 1 }]];
        for (const [a, b] of pairs) {
          fails("MISMATCH", () => edited(a, expect("", b)), 0);
          fails("MISMATCH", () => edited(b, expect("", a)), 0);
        }
    """)


def test_expect_of_a_missing_place_is_a_mismatch(node):
    node('fails("MISMATCH", () => edited({}, expect("a.b", null)), 0);')


def test_untouched_parts_are_shared(node):
    node("""
        const doc = { a: { b: [{}, {}], c: {} }, d: [], e: {} };
        const next = edited(doc, set("a.b[0].x", 1), move("e", "f"));
        same(next, { a: { b: [{ x: 1 }, {}], c: {} }, d: [], f: {} });
        is(next.a.b[1], doc.a.b[1]);
        is(next.a.c, doc.a.c);
        is(next.d, doc.d);
        is(next.f, doc.e);
    """)


def test_no_change_returns_the_same_document(node):
    node("""
        const doc = { a: { x: 1, y: [2] } };
        is(edited(doc), doc);
        is(edited(doc, set("a", { y: [2], x: 1 })), doc);
    """)


def test_proto_is_an_ordinary_key(node):
    node("""
        const doc = edited({}, set("__proto__", { a: 1 }), set("__proto__.b", 2), set("c", 3), remove("c"));
        same(doc, JSON.parse('{"__proto__": {"a": 1, "b": 2}}'));
        fails("NO_PLACE", () => edited({}, set("__proto__.b", 2)), 0);
        is({}.b, undefined);
    """)


def test_malformed_edit_is_refused(node):
    node("""
        const edits = [null, "set", { op: "toString", path: "" }, { op: "remove" }, set("a"), move(undefined, "a")];
        for (const edit of edits) fails("BAD_EDIT", () => edited({}, set("a", 1), edit), 1);
    """)


def test_error_codes_have_an_order(node):
    node("""
        fails("BAD_EDIT", () => edited({}, set("..")), 0);
        fails("BAD_PATH", () => edited({}, move("missing", "..")), 0);
        fails("BAD_PATH", () => edited({}, set("a", 1), expect("a", 1), remove(null)), 2);
    """)


def test_first_failing_edit_is_the_one_reported(node):
    node('fails("NO_PLACE", () => edited({}, remove("a"), null), 0);')
