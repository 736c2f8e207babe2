WRITE, READ = "write-key-0123456789", "read-key-0123456789"


def test_a_site_runs_an_experiment_and_reads_what_each_placement_earned(start):
    shop = start(api_write_key=WRITE, api_read_key=READ).fill(key=WRITE)
    shop.ok("PUT", "/v1/placements/plain", {"base": "trending"}, key=WRITE)
    variants = [{"placement": "plain", "share": 0.5}]
    shop.ok("PUT", "/v1/placements/home", {"variants": variants}, key=WRITE)
    users, home = [f"visitor-{n}" for n in range(20)], {"placement": "home"}
    shop.until(
        lambda: shop.call("GET", "/v1/trending?placement=home&track=false", key=READ)[0] == 200
    )
    lists = shop.ok("POST", "/v1/batch", {"users": users} | home, key=READ)["lists"]
    shop.ok("POST", "/v1/recommendations", {"items": ["tea-1"]} | home, key=READ)
    shop.ok("POST", "/v1/rank", {"items": ["tea-1", "saw-1"]} | home, key=READ)

    def outcomes():
        return shop.get("/v1/outcomes?days=2", key=WRITE)

    shop.until(lambda: sum(row["lists"] for row in outcomes()["placements"]) == 22)
    shop.until(lambda: outcomes()["experiments"])
    events = [
        {"user": user, "item": answer["items"][1]["item"], "list": answer["list"], **more}
        for user, answer in zip(users, lists, strict=True)
        for more in ({"event": "click"}, {"event": "purchase", "price": 5})
    ]
    shop.ok("POST", "/v1/events", events, key=WRITE)
    found, plain = outcomes(), sum(answer["source"] == "trending" for answer in lists)
    assert [
        (row["variant"], row["given"], row["lists"], row["clicks_by_position"], row["revenue"])
        for row in found["placements"]
    ] == [
        ("home", "candidates", 1, [], 0),
        ("home", "items", 1, [], 0),
        ("home", "user", 20 - plain, [0, 20 - plain], 5 * (20 - plain)),
        ("plain", "user", plain, [0, plain], 5 * plain),
    ]
    (experiment,) = found["experiments"]
    assert [(group["users_served"], group["verdict"]) for group in experiment["groups"]] == [
        (20 - plain, None),
        (plain, "too early"),
    ]
    assert len(found["days"]) == 2 and found["list_ids_seen"] and experiment["running"]
    assert shop.refusal("GET", "/v1/outcomes", key=READ)[0] == 403
    assert shop.refusal("GET", "/v1/outcomes?days=401", key=WRITE) == (400, "days")

    shop.ok("PUT", "/v1/placements/home", {}, key=WRITE)
    shop.until(
        lambda: shop.get("/v1/trending", key=READ) and not outcomes()["experiments"][0]["running"]
    )


def test_a_storefronts_list_follows_its_buyers_and_is_counted_under_it(start):
    shop, path = start().fill(), "/v1/recommendations?placement=bestsellers&storefront=de"
    sale = {"item": "saw-1", "event": "purchase", "storefront": "de"}
    shop.ok("POST", "/v1/events", [sale | {"user": f"de-{n}"} for n in range(6)])
    shop.until(lambda: shop.get(path + "&track=false")["items"][:1])
    assert shop.get(path)["items"][0]["item"] == "saw-1"
    shop.get("/v1/trending")
    shop.until(lambda: len(shop.get("/v1/outcomes")["placements"]) == 2)
    (row,) = shop.get("/v1/outcomes?storefront=de")["placements"]
    assert (row["variant"], row["lists"]) == ("bestsellers", 1)
