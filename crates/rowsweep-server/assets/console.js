// @ts-check
// Sends forms to the API, opens dialogs, and keeps the parts marked data-live up to date.

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */
/** @typedef {Record<string, any>} Json */

const csrf = document.querySelector('meta[name=csrf]')?.getAttribute('content') ?? '';

/** @param {Field} field @returns {unknown} */
function valueOf(field) {
  if (field instanceof HTMLInputElement && field.type === 'checkbox') return field.checked;
  if (field.value.trim() === '') return null;
  if (field.dataset.type === 'list') return field.value.split('\n').map((line) => line.trim()).filter(Boolean);
  return field.dataset.type === 'json' ? JSON.parse(field.value) : field.value;
}

/** @param {Element} scope @returns {Field[]} */
function fieldsIn(scope) {
  return [.../** @type {NodeListOf<Field>} */ (scope.querySelectorAll('[name]'))].filter((field) => !field.closest('[hidden]'));
}

/** @param {HTMLFormElement} form @returns {Json} */
function bodyOf(form) {
  const body = JSON.parse(form.dataset.body ?? '{}');
  for (const field of fieldsIn(form).filter((field) => !field.closest('[data-item]'))) {
    const [value, steps] = [valueOf(field), field.name.split('/').map(decodeURIComponent)];
    const [key] = steps.splice(-1);
    const holder = steps.reduce((above, step) => (above[step] ??= Object.create(null)), body);
    if (value !== null || 'nulls' in form.dataset) holder[key] = value;
  }
  for (const item of /** @type {NodeListOf<HTMLElement>} */ (form.querySelectorAll('[data-item]'))) {
    const entries = fieldsIn(item).map((field) => [field.name, valueOf(field)]);
    // Only a line that is wholly blank is left out. Dropping half a filter would delete more.
    if (entries.some(([name, value]) => value !== null && !(name === 'operator' && value === '='))) (body[item.dataset.item ?? ''] ??= []).push(Object.fromEntries(entries));
  }
  return body;
}

/** @param {Json} own @returns {string} */
function outlook(own) {
  const rows = own.rows ? `${own.rows.estimated ? 'about ' : ''}${own.rows.rows.toLocaleString('en')} rows` : 'no rows that can be counted';
  return `${own.policy} would take ${rows} now. ${own.warning ?? ''}`;
}

/** What to say after a request, by its data-then. @type {Record<string, (answer: Json) => string>} */
const sayings = {
  saved: () => 'Saved.',
  message: (answer) => answer.message,
  link: (answer) => `This link signs ${answer.name} in once: ${location.origin}${answer.link}`,
  matches: (answer) => `Matching rows in the target: ${answer.deleted}. Rows to load: ${answer.loaded}.`,
  outlook: (answer) => (answer.policies ?? [answer]).map(outlook).join('\n') || 'There is no policy.',
};

/** @param {HTMLFormElement} form @param {string} text @param {boolean} isProblem */
function say(form, text, isProblem) {
  const place = form.querySelector('output') ?? document.getElementById('notice');
  if (!place) return;
  Object.assign(place, { textContent: text, className: isProblem ? 'problem' : 'done', hidden: false });
  place.scrollIntoView({ block: 'nearest' });
}

document.addEventListener('submit', async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const { api, then = '', part, confirm: question } = { ...form.dataset, ...event.submitter?.dataset };
  if (!api) return;
  event.preventDefault();
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = 'true';
  try {
    const [[method, path], body] = [api.split(' '), bodyOf(form)];
    const headers = { 'Content-Type': 'application/json', 'X-CSRF-Token': csrf };
    const response = await fetch(path, { method, headers, body: JSON.stringify(part ? body[part] : body) });
    const answer = response.status === 204 ? {} : await response.json();
    if (!response.ok) say(form, `${answer.detail}\n${answer.remedy ?? ''}`.trim(), true);
    else if (then in sayings) say(form, sayings[then](answer), false);
    else if (then === 'refresh') await refresh();
    else location.assign(then === 'job' ? `/jobs/${encodeURIComponent(answer.id)}` : then);
  } catch (error) {
    say(form, `The request failed: ${error}`, true);
  }
  form.ariaBusy = null;
});

document.addEventListener('click', (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const dialog = document.getElementById(target.dataset.open ?? '');
  if (dialog instanceof HTMLDialogElement) dialog.showModal();
  if ('close' in target.dataset) {
    target.closest('form')?.reset();
    target.closest('dialog')?.close();
  }
});

const action = /** @type {HTMLSelectElement | null} */ (document.querySelector('[name="settings/action"]'));

function showFieldsOfAction() {
  for (const field of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('[data-actions]'))) {
    field.hidden = Boolean(action?.value) && !field.dataset.actions?.split(' ').includes(action?.value ?? '');
  }
}

action?.addEventListener('change', showFieldsOfAction);
showFieldsOfAction();

/** As the server last sent each part, so that one that has not changed is left alone. */
const shown = new Map([...document.querySelectorAll('[data-live]')].map((part) => [part.id, part.innerHTML]));
let [isStale, isRefreshing] = [false, false];

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected) return location.assign(response.url);
  for (const fresh of new DOMParser().parseFromString(await response.text(), 'text/html').querySelectorAll('[data-live]')) {
    const part = document.getElementById(fresh.id);
    if (!part || shown.get(fresh.id) === fresh.innerHTML) continue;
    if (part.querySelector('dialog[open], :popover-open, :active')) {
      isStale = true;
      continue;
    }
    const stops = () => [.../** @type {NodeListOf<HTMLElement>} */ (part.querySelectorAll('a, button, summary'))];
    const focused = stops().findIndex((stop) => stop === document.activeElement);
    const label = stops()[focused]?.closest('tr')?.cells[0].textContent;
    const open = [...part.querySelectorAll('details')].map((details) => details.open);
    shown.set(fresh.id, fresh.innerHTML);
    part.replaceChildren(...fresh.childNodes);
    part.querySelectorAll('details').forEach((details, at) => (details.open = open[at]));
    if (stops()[focused]?.closest('tr')?.cells[0].textContent === label) stops()[focused]?.focus({ preventScroll: true });
  }
}

/** A browser has only six connections to a server, so a hidden tab gives its own up. @type {EventSource | undefined} */
let events;

function listen() {
  events?.close();
  events = document.hidden || !shown.size ? undefined : new EventSource('/api/v1/events');
  events?.addEventListener('changed', () => (isStale = true));
}

document.addEventListener('visibilitychange', listen);
listen();
setInterval(async () => {
  if (!isStale || isRefreshing) return;
  [isStale, isRefreshing] = [false, true];
  await refresh().catch(() => (isStale = true));
  isRefreshing = false;
}, 300);
