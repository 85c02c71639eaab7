def test_names_indexes_and_keys_are_parsed(node):
    node("""
        same(parsePath('users[0]._a1["a.b"][120]'), ["users", 0, "_a1", "a.b", 120]);
        same(parsePath('[1]["1"].x'), [1, "1", "x"]);
        same(parsePath(""), []);
    """)


def test_quoted_key_is_a_json_string(node):
    node(r"""same(parsePath(String.raw`["a\"]b"]["\\"]["\u0041\n"][""]`), ['a"]b', "\\", "A\n", ""]);""")


def test_misplaced_dot_is_refused(node):
    node("""
        for (const path of [".a", "a.", "a..b", "a.[0]", "a[0]b"]) fails("BAD_PATH", () => parsePath(path));
    """)


def test_bad_name_is_refused(node):
    node(r'for (const path of ["a.0", "a-b", "a b", "é", "a\n"]) fails("BAD_PATH", () => parsePath(path));')


def test_bad_index_is_refused(node):
    node("""
        for (const path of ["[01]", "[-1]", "[]", "[ 1]", "[1", "[1234567890]"]) {
          fails("BAD_PATH", () => parsePath(path));
        }
    """)


def test_bad_quoted_key_is_refused(node):
    node(r"""
        for (const path of ["['a']", '["a]', '["\\x"]', '["a\nb"]']) fails("BAD_PATH", () => parsePath(path));
    """)


def test_path_must_be_a_string(node):
    node('for (const path of [null, 0, ["a"]]) fails("BAD_PATH", () => get({ a: 1 }, path));')


def test_keys_are_written_as_names_where_possible(node):
    node(r"""
        is(formatPath(["a", 0, "b_2", "0", "c d", "", 'q"']), 'a[0].b_2["0"]["c d"][""]["q\\""]');
        is(formatPath([0, "a"]), "[0].a");
        is(formatPath([]), "");
    """)


def test_get_returns_the_value_itself(node):
    node("""
        const doc = frozen({ a: [{ b: null }, 0] });
        is(get(doc, ""), doc);
        is(get(doc, "a[0]"), doc.a[0]);
        same([get(doc, "a[0].b"), get(doc, "a[1]")], [null, 0]);
        same([get(doc, "a[0].b.c"), get(doc, "a[2]")], [undefined, undefined]);
    """)


def test_keys_and_indexes_are_not_interchangeable(node):
    node("""
        const doc = { list: [7], object: { 0: 7 }, text: "abc" };
        for (const path of ['list["0"]', "list.length", "object[0]", "text[0]", "text.length"]) {
          is(get(doc, path), undefined);
        }
    """)


def test_inherited_properties_do_not_exist(node):
    node("""
        for (const path of ["constructor", "__proto__"]) is(get({}, path), undefined);
        is(get({ hasOwnProperty: 1 }, "hasOwnProperty"), 1);
    """)
