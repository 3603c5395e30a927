// Sphinx's weights, but a chapter that teaches a term comes before the API's names for it.
var Scorer = {
  score: ([page, , , , score]) => score + (page.startsWith("notebooks/") ? 1 : 0),
  objNameMatch: 2,
  objPartialMatch: 1,
  objPrio: { 0: 0, 1: 0, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
