def test_undo_and_redo_restore_the_same_objects(node):
    node("""
        const first = frozen({ n: 0 }), h = new History(first);
        same([h.canUndo, h.canRedo, h.undo(), h.redo()], [false, false, false, false]);
        const second = h.edit([set("n", 1), set("m", 2)]);
        same(second, { n: 1, m: 2 });
        same([h.undo(), h.canUndo, h.canRedo], [true, false, true]);
        is(h.doc, first);
        same([h.redo(), h.canUndo, h.canRedo], [true, true, false]);
        is(h.doc, second);
    """)


def test_falsy_documents_can_be_restored(node):
    node("""
        const h = new History(null, {});
        for (const value of [0, ""]) h.edit([set("", value)]);
        same([h.undo(), h.doc, h.undo(), h.doc, h.redo(), h.doc], [true, 0, true, null, true, 0]);
    """)


def test_new_edit_forgets_the_redo(node):
    node("""
        const h = new History(0);
        h.edit([set("", 1)]);
        h.undo();
        h.edit([set("", 2)]);
        same([h.redo(), h.doc], [false, 2]);
    """)


def test_failed_edit_changes_nothing(node):
    node("""
        const h = new History({ n: 0 });
        h.edit([set("n", 1)]);
        h.undo();
        fails("NO_PLACE", () => h.edit([set("n", 2), remove("x")]), 1);
        same([h.doc, h.canUndo, h.canRedo], [{ n: 0 }, false, true]);
    """)


def test_edits_that_cancel_out_have_no_effect(node):
    node("""
        const doc = { n: 0, m: 0 }, h = new History(doc);
        h.edit([set("n", 1)]);
        h.undo();
        is(h.edit([remove("n"), set("n", 0)]), doc);
        same([h.canUndo, h.canRedo], [false, true]);
    """)


def test_oldest_entries_are_forgotten(node):
    node("""
        for (const [options, oldest] of [[{ limit: 2 }, 103], [undefined, 5]]) {
          const h = new History(0, options);
          for (let n = 1; n <= 105; n++) h.edit([set("", n)]);
          for (let n = 1; n <= 105; n++) h.undo();
          is(h.doc, oldest);
        }
    """)


def test_bad_limit_is_refused(node):
    node("""
        for (const limit of [0, -1, 1.5, "3", Infinity]) throws(() => new History(0, { limit }), RangeError);
    """)


def test_nested_groups_make_one_entry(node):
    node("""
        const h = new History([]);
        const result = h.group(() => {
          h.edit([insert("[0]", 1)]);
          h.group(() => h.edit([insert("[1]", 2)]));
          return h.doc.length;
        });
        same([result, h.doc, h.undo(), h.doc, h.canUndo], [2, [1, 2], true, [], false]);
    """)


def test_failed_inner_group_takes_back_only_its_own_edits(node):
    node("""
        const h = new History({}), problem = new Error("stop");
        h.group(() => {
          h.edit([set("a", 1)]);
          throws(() => h.group(() => { h.edit([set("b", 2)]); throw problem; }), (error) => error === problem);
          h.edit([set("c", 3)]);
        });
        same([h.doc, h.undo(), h.doc], [{ a: 1, c: 3 }, true, {}]);
    """)


def test_failed_group_keeps_the_redo(node):
    node("""
        const h = new History(0);
        h.edit([set("", 1)]);
        h.undo();
        fails("MISMATCH", () => h.group(() => { h.edit([set("", 2)]); h.edit([expect("", 3)]); }), 0);
        same([h.doc, h.canUndo, h.redo(), h.doc], [0, false, true, 1]);
    """)


def test_group_that_ends_where_it_began_has_no_effect(node):
    node("""
        const doc = { n: 0 }, h = new History(doc);
        h.group(() => { h.edit([set("n", 1)]); h.edit([set("n", 0)]); });
        is(h.doc, doc);
        is(h.canUndo, false);
    """)


def test_undo_and_redo_are_refused_in_a_group(node):
    node("""
        const h = new History(0);
        fails("IN_GROUP", () => h.group(() => h.undo()));
        fails("IN_GROUP", () => h.group(() => h.redo()));
    """)


def test_listeners_hear_each_change_once_it_is_complete(node):
    node("""
        const h = new History(0), heard = [];
        h.subscribe((doc, cause) => heard.push([doc, cause, h.doc, h.canUndo]));
        h.group(() => { h.edit([set("", 1)]); h.edit([set("", 2)]); });
        h.edit([set("", 2)]);
        h.undo();
        h.undo();
        h.redo();
        same(heard, [[2, "edit", 2, true], [0, "undo", 0, false], [2, "redo", 2, true]]);
    """)


def test_subscriptions_of_one_function_are_separate(node):
    node("""
        const h = new History(0), heard = [], listener = (doc) => heard.push(doc);
        const stop = h.subscribe(listener);
        h.subscribe(listener);
        h.edit([set("", 1)]);
        stop();
        stop();
        h.edit([set("", 2)]);
        same(heard, [1, 1, 2]);
    """)


def test_listeners_are_settled_before_the_first_call(node):
    node("""
        const h = new History(0), heard = [];
        const stopA = h.subscribe(() => {
          heard.push("a");
          stopA();
          stopB();
          h.subscribe(() => heard.push("c"));
        });
        const stopB = h.subscribe(() => heard.push("b"));
        h.edit([set("", 1)]);
        same(heard, ["a", "b"]);
        h.undo();
        same(heard, ["a", "b", "c"]);
    """)
