"""Dates are read in their usual formats, and a period that they skip is a missing time step."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jsm

RANDOM = np.random.default_rng(0)
DAYS = pd.date_range("2022-01-01", periods=40)
TRADING_DAYS = pd.bdate_range("2022-01-03", periods=48)
TRADING_HOURS = pd.DatetimeIndex(
    [
        day + pd.Timedelta(hours=9 + hour)
        for day in pd.bdate_range("2022-03-14", periods=20)
        for hour in range(8)
    ]
).tz_localize("Europe/Berlin")


def read_dates(values):
    return jsm.Data(np.zeros(len(values)), dates=values).labels.dates


def complete_series(dates, seasonal=None):
    data = jsm.Data(RANDOM.normal(size=len(dates)), dates=dates)
    return jsm.Dynamic(seasonal=seasonal).label_data(data)


@pytest.mark.parametrize(
    "values",
    [
        *map(DAYS.strftime, ["%Y%m%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%d.%m.%Y"]),
        *map(DAYS.strftime, ["%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%m/%d/%Y %H:%M"]),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.date,
        [DAYS[0].to_pydatetime(), *DAYS[1:].strftime("%Y-%m-%d")],
        [f"{day:%Y-%m-%d}T00:00+0{1 + (day.month > 1)}:00" for day in DAYS],
    ],
)
def test_date_formats_parse_to_the_same_dates(values):
    assert read_dates(values).tolist() == DAYS.tolist()


def test_quarters_months_offsets_and_plain_numbers_are_parsed():
    quarters = pd.period_range("2020Q3", periods=3, freq="Q")
    assert read_dates(["2020Q3", "2020-Q4", "Q1 2021"]).equals(quarters)
    for values in ([202012, 202101], ["Dec 2020", "Jan 2021"], ["2020M12", "2021M01"]):
        assert read_dates(values).strftime("%Y-%m").tolist() == ["2020-12", "2021-01"]
    hours = read_dates(["2024-03-31T01:00:00+01:00", "2024-03-31T03:00:00+02:00"])
    assert hours[1] - hours[0] == datetime.timedelta(hours=1)
    for numbers in ([1871, 1872], [202012, 202013], [1_700_000_000, 1_700_003_600]):
        assert read_dates(numbers).tolist() == numbers


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 2, which could be 01 February 2024 or 02 January"),
        (["1 Jan 2022", "31 Feb 2022"], "'31 Feb 2022' in row 2"),
        ([*range(20240120, 20240133)], "20240132 in row 13"),
        (["2024-01-01T10:00+01:00", "2024-01-01T11:00"], "in row 2"),
    ],
)
def test_ambiguous_or_invalid_dates_are_rejected(values, message):
    with pytest.raises(jsm.InputError, match=message):
        read_dates(values)


@pytest.mark.parametrize("seasonal", [None, 4])
@pytest.mark.parametrize(
    "dates",
    [
        *(pd.date_range("2010-01-01", periods=48, freq=f) for f in ("QS", "QE", "ME", "YS", "W")),
        *(pd.date_range("2022-03-26", periods=48, freq=f, tz="Europe/Berlin") for f in "Dh"),
        pd.date_range("2010-01-01", periods=48, freq="28D"),
        pd.period_range("2010Q1", periods=48, freq="Q"),
        pd.timedelta_range(0, periods=48, freq="15min"),
        pd.Index(range(1950, 1998)),
        pd.Index(2010 + np.arange(48) / 4),
        pd.Index([year + quarter / 10 for year in range(2000, 2012) for quarter in range(1, 5)]),
    ],
)
def test_absent_periods_become_missing_responses(dates, seasonal):
    absent = [1, 20, 21, 22, 45]
    data = complete_series(dates.delete(absent), seasonal)
    assert data.labels.dates.tolist() == dates.tolist()
    assert np.flatnonzero(np.isnan(data.y)).tolist() == absent
    assert jsm.Dynamic(seasonal=seasonal).label_data(data) is data


@pytest.mark.parametrize(
    ("dates", "period"),
    [
        (TRADING_DAYS, 5),
        (TRADING_HOURS, 8),
        (
            pd.Index(
                [1_700_000_000 + 86_400 * day + 1800 * bar for day in range(9) for bar in range(13)]
            ),
            13,
        ),
        (pd.Index((TRADING_DAYS - TRADING_DAYS[0]).days), 5),
    ],
)
def test_closed_periods_are_skipped_and_holidays_preserve_seasonal_alignment(dates, period):
    assert len(complete_series(dates, period).y) == len(dates)
    assert len(complete_series(dates.delete(17)).y) == len(dates) - 1
    data = complete_series(dates.delete(17), period)
    assert len(data.y) == len(dates) and np.flatnonzero(np.isnan(data.y)).tolist() == [17]


def test_weekly_season_on_trading_days_counts_the_weekends():
    dates = complete_series(TRADING_DAYS, 7).labels.dates
    assert dates.tolist() == pd.date_range(TRADING_DAYS[0], TRADING_DAYS[-1]).tolist()


def test_irregular_dates_are_rejected_only_if_they_shift_the_season():
    meals = pd.Index([24 * day + hour for day in range(9) for hour in (8, 12.5, 19)])
    assert len(complete_series(meals, 3).y) == 27 and len(complete_series(meals.delete(9)).y) == 26
    with pytest.raises(jsm.InputError, match="seasonal=3 needs regular dates"):
        complete_series(meals.delete(9), 3)
    with pytest.raises(jsm.InputError, match=r"longest gap from 2022-02-09.* to 2202"):
        complete_series(DAYS.append(pd.DatetimeIndex(["2202-02-10"])))


def test_padding_stays_at_the_end_of_a_completed_series():
    data = jsm.Data(np.arange(6.0), dates=[1, 2, 3, 5, 0, 0], mask=[1, 1, 1, 1, 0, 0])
    data = jsm.Volatility().convert(data, np.float64, np)[1]
    assert data.without_missing().observed.tolist() == [1, 1, 1, 0, 1, 0, 0]


@pytest.mark.exhaustive
def test_absent_quarter_gives_the_forecast_of_a_missing_response(tmp_path, brief_runs):
    random, dates = np.random.default_rng(0), pd.date_range("2010", periods=48, freq="QS")
    x = random.normal(size=48)
    y = np.tile([10, 0, -10, 0], 12) + x + 0.3 * random.normal(size=48)
    table = pd.DataFrame({"y": y, "x": x, "date": dates}).drop(45)
    data = jsm.formula("y ~ center(x)", table, dates="date")
    jsm.fit(jsm.Dynamic(errors=jsm.Normal(), seasonal=4), data, ess=100).save(tmp_path / "fit.nc")
    fit = jsm.load(tmp_path / "fit.nc")
    forecast = fit.forecast(new={"x": np.zeros(4)})
    np.testing.assert_allclose(forecast["mean"], [10, 0, -10, 0], atol=0.5)
    assert forecast["date"].iloc[0] == pd.Timestamp("2022-01-01") and not fit.notes
    assert fit.states().index.equals(dates) and "48 (1 missing)" in repr(fit)
    np.testing.assert_array_equal(fit.data.labels.encoder.encode(table).X, data.X)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (DAYS[::-1].strftime("%Y-%m-%d"), "'date' runs from the newest to the oldest"),
        (DAYS[::-1].strftime("%d/%m/%Y"), "'date' runs from the newest to the oldest"),
        (range(2040, 2000, -1), "'date' runs from the newest to the oldest"),
        (sorted(DAYS.strftime("%d %b %Y")), "'date' is unsorted"),
    ],
)
def test_undeclared_date_column_out_of_order_is_rejected_for_a_series(column, message, tmp_path):
    path = tmp_path / "series.csv"
    pd.DataFrame({"date": column, "y": RANDOM.normal(size=40)}).to_csv(path, index=False)
    data = jsm.formula("y ~ 1", path, keep_missing=True)
    jsm.Regression().check(data, np.float64)
    for model in (jsm.Dynamic(), jsm.Volatility()):
        with pytest.raises(jsm.InputError, match=message):
            jsm.fit(model, data)


def test_absent_period_is_detected_from_undeclared_date_column():
    data = jsm.formula("y ~ 1", {"day": DAYS.delete(5).astype(str), "y": np.arange(39)})
    assert np.flatnonzero(np.isnan(jsm.Dynamic(seasonal=7).label_data(data).y)).tolist() == [5]


def test_volatility_rejects_prices_unless_a_regressor_explains_them():
    random = np.random.default_rng(1)
    prices = 100 * np.exp(np.cumsum(random.normal(size=301)) / 100)
    table = {"price": prices[1:], "lag": prices[:-1], "x": random.normal(size=300)}
    for text in ("price ~ x", "price ~ 0 + x", "log(price) ~ x", "I(price / lag) ~ 0 + x"):
        with pytest.raises(jsm.InputError, match="looks like prices"):
            jsm.Volatility().check(jsm.formula(text, table), np.float64)
    jsm.Volatility().check(jsm.formula("price ~ x + lag", table), np.float64)
    jsm.Volatility().check(jsm.formula("price ~ 0", table, offset="lag"), np.float64)


@pytest.mark.parametrize(
    ("codes", "period"),
    [
        ([100 * year + week for year in (2021, 2022) for week in range(1, 53)], 52),
        ([*range(202030, 202054), *range(202101, 202153), *range(202201, 202209)], None),
        ([year + quarter / 10 for year in (2020, 2021, 2022) for quarter in range(1, 5)], 4),
        ([10 * year + quarter for year in (2020, 2021, 2022) for quarter in range(1, 5)], 4),
        ([round(year + month / 100, 2) for year in (2020, 2021) for month in range(1, 13)], 12),
    ],
)
def test_year_codes_are_consecutive_across_the_end_of_a_year(codes, period):
    assert len(complete_series(codes, period).y) == len(codes)
    data = complete_series(pd.Index(codes).delete([3, 4]), period)
    assert data.labels.dates.tolist() == codes
    assert np.flatnonzero(np.isnan(data.y)).tolist() == [3, 4]


def test_season_of_a_whole_cycle_counts_closed_periods_if_the_open_count_divides_it():
    months = pd.date_range("2015-04-01", "2020-09-01", freq="MS")
    summers = months[(months.month >= 4) & (months.month <= 9)]
    assert complete_series(summers, 12).labels.dates.equals(months)
    assert len(complete_series(summers, 6).y) == len(summers)
    hours = pd.date_range("2022-01-03 09:00", "2022-01-22 16:00", freq="h")
    for weekday_count in (6, 7):
        is_open = (hours.hour >= 9) & (hours.hour <= 16) & (hours.day_of_week < weekday_count)
        assert complete_series(hours[is_open], 24).labels.dates.equals(hours)


MONTHS = pd.date_range("2020-01-01", periods=36, freq="MS")


@pytest.mark.parametrize("date_format", ["%m/%d/%Y", "%d/%m/%Y"])
def test_undeclared_months_with_slashes_are_not_read_as_days(date_format):
    data = jsm.formula("y ~ 1", {"date": MONTHS.delete(5).strftime(date_format), "y": range(35)})
    assert jsm.Dynamic(seasonal=12).label_data(data).labels.dates.equals(MONTHS)


def read_parquet_series(y, path):
    y.to_frame("y").to_parquet(path)
    return jsm.formula("y ~ .", path)


UNDECLARED_SOURCES = {
    "dict of series": lambda y, _: jsm.formula("y ~ 1", {"y": y}),
    "index of X": lambda y, _: jsm.Data(y.to_numpy(), y.to_frame("x") ** 2),
    "text index": lambda y, _: jsm.Data(y.set_axis(y.index.strftime("%d %b %Y"))),
    "index level": lambda y, _: jsm.formula("y ~ 1", pd.concat({"a": y}).to_frame("y")),
    "parquet index": read_parquet_series,
    "integer days": lambda y, _: jsm.formula(
        "y ~ 1", {"y": y.to_numpy(), "Datum": y.index.strftime("%Y%m%d").astype(int)}
    ),
    "year and month": lambda y, _: jsm.formula(
        "y ~ 1", {"y": y.to_numpy(), "Year": y.index.year, "Month": y.index.month}
    ),
}


@pytest.mark.parametrize("source", UNDECLARED_SOURCES)
def test_order_and_absent_periods_are_detected_from_undeclared_dates(source, tmp_path):
    read, model = UNDECLARED_SOURCES[source], jsm.Dynamic(seasonal=12)
    y = pd.Series(np.random.default_rng(0).normal(size=36), MONTHS)
    data = model.label_data(read(y.drop(MONTHS[30]), tmp_path / "a.parquet"))
    np.testing.assert_array_equal(data.y, y.mask(y.index == MONTHS[30]))
    with pytest.raises(jsm.InputError, match="from the newest to the oldest"):
        model.check(read(y[::-1], tmp_path / "a.parquet"), np.float64)


@pytest.mark.parametrize("first_year", [1930, 1949, 1960, 1995, 2020])
def test_two_digit_years_parse_to_a_contiguous_series(first_year):
    months = pd.date_range(str(first_year), periods=144, freq="MS")
    assert read_dates(months.strftime("%b-%y")).equals(months)


def test_polars_dates_keep_their_time_zone():
    months = MONTHS.tz_localize("Europe/Berlin")
    table = pl.DataFrame({"y": range(36), "date": months.tz_convert(None).to_numpy()})
    table = table.with_columns(pl.col("date").dt.convert_time_zone("Europe/Berlin"))
    assert jsm.formula("y ~ 1", table, dates="date").labels.dates.tolist() == months.tolist()


def test_stack_fills_absent_periods_for_a_series_model_and_otherwise_rejects_them():
    y = pd.Series(np.arange(36.0), MONTHS)
    datas = [jsm.Data(y), jsm.Data(y.drop(MONTHS[[3, 30]])), jsm.Data(y[:20])]
    batch = jsm.stack(datas, jsm.Dynamic())
    is_present = batch.mask & ~np.isnan(batch.y)
    assert [np.flatnonzero(~row).tolist() for row in is_present] == [[], [3, 30], [*range(20, 36)]]
    np.testing.assert_array_equal(batch.y[is_present], np.nonzero(is_present)[1])
    assert jsm.stack(datas, jsm.Regression()).mask.sum(axis=1).tolist() == [36, 34, 20]
    with pytest.raises(jsm.InputError, match="skip a period; pass the model"):
        jsm.stack(datas)
    with pytest.raises(jsm.InputError, match="not in increasing order"):
        jsm.stack([jsm.Data(y[::-1])])
    np.testing.assert_array_equal(jsm.stack([jsm.Data(y[::-1])], jsm.Regression()).y[0], y[::-1])


def test_stack_preserves_seasonal_alignment_across_a_holiday():
    datas = [jsm.Data(np.random.default_rng(0).normal(size=47), dates=TRADING_DAYS.delete(17))]
    assert jsm.stack(datas).y.shape == jsm.stack(datas, jsm.Volatility()).y.shape == (1, 47)
    assert np.flatnonzero(np.isnan(jsm.stack(datas, jsm.Dynamic(seasonal=5)).y)).tolist() == [17]


def test_infinite_numeric_date_is_rejected():
    with pytest.raises(jsm.InputError, match="'date' is infinite in row 3"):
        jsm.Data([1.0, 2.0, 3.0], dates=[1.0, 2.0, np.inf])
