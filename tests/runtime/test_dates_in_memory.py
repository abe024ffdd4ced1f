"""Dates that were never parsed still say which way a table runs."""

import pandas as pd
import pytest

import edgernn

FORMS = {
    "frame": lambda table: table,
    "index": lambda table: table.set_index("when"),
    "series": lambda table: table.set_index("when")["sales"],
    "dict": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("pattern", ["2024-{:02}-01", "{}/15/2024"])
def test_dates_as_text_give_the_order(form, pattern, shipped):
    model, sales = shipped("forecast"), [10.0, 20.0, 30.0, 45.0]
    table = pd.DataFrame({"when": [pattern.format(month) for month in (8, 9, 10, 11)], "sales": sales})
    assert model.predict(form(table)).values == model.predict(sales).values
    assert model.predict(form(table[::-1])).values == model.predict(sales).values
    with pytest.raises(edgernn.InputError, match="out of order"):
        model.predict(form(table.iloc[[0, 2, 1, 3]]))
