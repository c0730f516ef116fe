// Editing a record in place. Only the fields that were typed in are saved, so others' changes to the rest stand.

import { h } from "../dom.js";
import { field, forget, form, labelled, submitButton, typed } from "../forms.js";
import { t } from "../i18n.js";
import { actions, button } from "../ui.js";

/** Each record as it was when its editing began. */
const beingEdited = new Map();
const latest = new Map();

/**
 * Each field is `{name, title, required?, placeholder?, rows?, options?, format?, parse?}`. `save` is given the changes and what they replace, and
 * says whether they were stored. Of the `opener` and the `form` that come back, one is there at a time.
 */
export function editor(record, fields, save) {
  const prefix = `edit ${record.id} `;
  if (!beingEdited.has(record.id))
    return { opener: button(t("common.edit"), () => beingEdited.set(record.id, record)) };

  latest.set(record.id, record);
  const close = () => {
    latest.delete(record.id);
    beingEdited.delete(record.id);
    forget(prefix);
  };
  const submit = async () => {
    const changes = fields
      .filter(({ name }) => typed(prefix + name) !== undefined)
      .map(({ name, parse = String }) => [name, parse(typed(prefix + name))]);
    const before = beingEdited.get(record.id);
    // JSON would leave out a field that was undefined, and so its check.
    const was = Object.fromEntries(changes.map(([name]) => [name, before[name] ?? null]));
    if (!changes.length || (await save(Object.fromEntries(changes), was))) close();
    // After a refusal the person has seen the other version, so a second try may replace it.
    else
      beingEdited.set(
        record.id,
        await new Promise((done) => requestAnimationFrame(() => done(latest.get(record.id)))),
      );
  };
  const control = ({ name, title, required, placeholder, rows, options, format = String }, index) => {
    const props = {
      initial: format(record[name] ?? ""),
      required,
      placeholder,
      rows,
      autofocus: index === 0,
    };
    const choices = options?.map(([value, text]) => h("option", { value }, text));
    return labelled(
      title,
      field(options ? "select" : rows ? "textarea" : "input", prefix + name, props, choices),
    );
  };
  return {
    form: form(
      ".card.stack",
      submit,
      fields.map(control),
      actions(button(t("common.cancel"), close), submitButton(t("common.save"))),
    ),
  };
}
