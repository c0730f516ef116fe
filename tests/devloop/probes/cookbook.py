"""A small service of recipes and their reviews, with its OpenAPI document. `Cookbook(fault)` has one fault."""

import json
import re
from itertools import count
from urllib.parse import parse_qsl, unquote

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}


def shape(required="", **properties):
    return {"type": "object", "properties": properties} | ({"required": required.split()} if required else {})


def operation(name, answer=None, body=None, query=None, is_open=False, summary=""):
    declared = {"operationId": name, "summary": summary, "responses": {"200": {"description": ""}}}
    if answer:
        declared["responses"]["200"]["content"] = {"application/json": {"schema": answer}}
    if body:
        declared["requestBody"] = {"content": {"application/json": {"schema": body}}}
    declared["parameters"] = [
        {"name": key, "in": "query", "schema": one} for key, one in (query or {}).items()
    ]
    return declared | {"security": [] if is_open else [{"bearer": []}]}


def ids(*names):
    return [{"name": name, "in": "path", "required": True, "schema": NUMBER} for name in names]


COOK = shape(handle=TEXT, motto=TEXT)
RECIPE_INPUT = {"name": TEXT, "steps": TEXT, "labels": TEXTS}
RECIPE = shape(id=NUMBER, cook=TEXT, starred={"type": "boolean"}, starCount=NUMBER, **RECIPE_INPUT)
REVIEW = shape(id=NUMBER, text=TEXT, cook=TEXT)
ENTRY = shape("handle passphrase", handle=TEXT, passphrase=TEXT)
SIZE = {"type": "integer", "minimum": 1, "default": 5}
RECIPE_QUERY = {"label": TEXT, "cook": TEXT, "page": {"type": "integer", "minimum": 1}, "size": SIZE}
PATHS = {
    "/cooks": {"post": operation("Join", COOK, ENTRY, is_open=True)},
    "/sessions": {"post": operation("LogIn", shape(accessToken=TEXT), ENTRY, is_open=True)},
    "/me": {
        "get": operation("GetMe", COOK),
        "patch": operation("UpdateMe", COOK, shape(motto=TEXT, passphrase=TEXT, handle=TEXT)),
    },
    "/labels": {"get": operation("ListLabels", TEXTS)},
    "/recipes": {
        "post": operation("AddRecipe", RECIPE, shape("name steps", **RECIPE_INPUT)),
        "get": operation(
            "ListRecipes",
            shape(items={"type": "array", "items": RECIPE}, total=NUMBER),
            query=RECIPE_QUERY,
            summary="Newest first",
        ),
    },
    "/recipes/mine": {"get": operation("MyRecipes", {"type": "array", "items": RECIPE})},
    "/recipes/{recipeId}": {
        "parameters": ids("recipeId"),
        "get": operation("GetRecipe", RECIPE),
        "patch": operation("UpdateRecipe", RECIPE, shape(**RECIPE_INPUT)),
        "delete": operation("DeleteRecipe"),
    },
    "/recipes/{recipeId}/star": {
        "parameters": ids("recipeId"),
        "put": operation("Star"),
        "delete": operation("Unstar"),
    },
    "/recipes/{recipeId}/reviews": {
        "parameters": ids("recipeId"),
        "post": operation("AddReview", REVIEW, shape("text", text=TEXT)),
        "get": operation(
            "ListReviews",
            shape(data={"type": "array", "items": REVIEW}, nextCursor=TEXT),
            query={"cursor": TEXT, "limit": NUMBER},
        ),
    },
    "/recipes/{recipeId}/reviews/{reviewId}": {
        "parameters": ids("recipeId", "reviewId"),
        "delete": operation("DeleteReview"),
    },
}
DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Cookbook", "version": "1"},
    "paths": PATHS,
    "components": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
}


class Refusal(Exception):
    pass


def demand(condition, status):
    if not condition:
        raise Refusal(status)


def positive(text):
    demand(re.fullmatch("[1-9][0-9]*", str(text)), 400)
    return int(text)


class Cookbook:
    def __init__(self, fault=""):
        self.fault = fault
        self.cooks = {}
        self.recipes = {}
        self.reviews = {}
        self.numbers = count(1)
        self.requests = []

    def send(self, method, target, headers, body):
        self.requests.append((method, target, body))
        path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query))
        self.me = headers.get("Authorization", "").removeprefix("Bearer key-of-")
        try:
            status, answer = 200, self.route(method, path, body)
        except Refusal as refusal:
            status, answer = refusal.args[0], {"error": "refused"}
        return status, {"Content-Type": "application/json"}, json.dumps(answer).encode()

    def route(self, method, path, body):
        for pattern, item in PATHS.items():
            match = re.fullmatch(re.sub(r"\{\w+\}", "([^/]+)", pattern), path)
            if match:
                declared = item[method.lower()]
                demand(not declared["security"] or self.me in self.cooks, 401)
                if "requestBody" in declared:
                    self.body = self.checked(
                        body, declared["requestBody"]["content"]["application/json"]["schema"]
                    )
                handler = re.sub("(?<=.)(?=[A-Z])", "_", declared["operationId"]).lower()
                return getattr(self, handler)(*[positive(unquote(part)) for part in match.groups()])
        raise Refusal(404)

    def checked(self, body, schema):
        try:
            data = json.loads(body)
        except ValueError:
            raise Refusal(500 if self.fault == "broken JSON crashes" else 400) from None
        demand(isinstance(data, dict), 400)
        if self.fault == "steps are optional" and "steps" in schema.get("required", []):
            data.setdefault("steps", "none")
        demand(all(data.get(name) for name in schema.get("required", [])), 400)
        for name, value in data.items():
            is_list = schema["properties"][name] == TEXTS
            demand(isinstance(value, list) == is_list, 400)
            demand(all(isinstance(text, str) for text in (value if is_list else [value])), 400)
        return data

    def join(self):
        self.me = self.body["handle"]
        demand(self.me not in self.cooks or self.fault == "a handle is taken over", 409)
        self.cooks[self.me] = {"motto": ""} | self.body
        if self.fault == "the passphrase is shown":
            return {"handle": self.me, "motto": self.body["passphrase"]}
        return self.get_me()

    def log_in(self):
        cook = self.cooks.get(self.body["handle"])
        demand(cook, 401)
        demand(cook["passphrase"] == self.body["passphrase"] or self.fault == "any passphrase", 401)
        return {"accessToken": f"key-of-{cook['handle']}"}

    def get_me(self):
        cook = self.cooks[self.me]
        return {"handle": self.me, "motto": cook["motto"]}

    def update_me(self):
        if self.fault == "a new passphrase is lost":
            self.body.pop("passphrase", None)
        if self.fault == "a refused motto is stored" and "motto" in self.body:
            self.cooks[self.me]["motto"] = self.body["motto"]
        if self.body.get("handle", self.me) != self.me:
            self.rename(self.body["handle"])
        self.cooks[self.me] |= self.body
        return self.get_me()

    def rename(self, handle):
        demand(handle and handle.isalnum() and handle not in self.cooks, 409)
        self.cooks[handle] = self.cooks.pop(self.me)
        for item in [*self.recipes.values(), *[review for _, review in self.reviews.values()]]:
            if item["cook"] == self.me:
                item["cook"] = handle
        for recipe in self.recipes.values():
            recipe["stars"] = [handle if cook == self.me else cook for cook in recipe["stars"]]
        self.me = handle

    def list_labels(self):
        end = 1 if self.fault == "only first labels" else None
        return sorted({label for recipe in self.recipes.values() for label in recipe["labels"][:end]})

    def add_recipe(self):
        number = next(self.numbers)
        if self.fault == "one recipe a name":
            number = next(
                (key for key, one in self.recipes.items() if one["name"] == self.body["name"]), number
            )
        self.recipes[number] = {"id": number, "cook": self.me, "labels": [], "stars": []} | self.body
        return self.get_recipe(number)

    def recipe(self, number):
        demand(number in self.recipes, 404)
        return self.recipes[number]

    def get_recipe(self, number):
        shown = dict(self.recipe(number))
        stars = shown.pop("stars")
        if self.fault == "an unlisted field":
            shown["cost"] = 3
        is_starred = bool(stars) if self.fault == "starred by anyone" else self.me in stars
        return shown | {"starred": is_starred, "starCount": len(stars)}

    def list_recipes(self):
        found = [
            self.get_recipe(number) for number in sorted(self.recipes, reverse=self.fault != "oldest first")
        ]
        spell = str.lower if self.fault == "the label is asked in small letters" else str
        if "label" in self.query and self.fault != "label is ignored":
            found = [one for one in found if spell(self.query["label"]) in one["labels"]]
        if "cook" in self.query:
            found = [one for one in found if self.query["cook"] == one["cook"]]
        if self.fault == "no stars in lists":
            found = [one | {"starCount": 0} for one in found]
        size = positive(self.query.get("size", 6 if self.fault == "another default" else 5))
        start = (positive(self.query.get("page", 1)) - 1) * (size + (self.fault == "pages skip"))
        page = found[start : start + size]
        return {"items": page, "total": len(page if self.fault == "the total is the page's" else found)}

    def my_recipes(self):
        found = [self.get_recipe(number) for number in self.recipes]
        return [one for one in found if one["cook"] == self.me or self.fault == "all are mine"]

    def update_recipe(self, number):
        is_fan = self.fault == "fans update" and self.me in self.recipe(number)["stars"]
        demand(self.recipe(number)["cook"] == self.me or is_fan or self.fault == "anyone updates", 403)
        demand("" not in self.body.values() or self.fault == "an update empties", 400)
        if self.fault == "one field an update" and "labels" not in self.body:
            self.body = dict(list(self.body.items())[:1])
        if self.fault == "an update clears labels":
            self.body.setdefault("labels", [])
        self.recipes[number] |= self.body
        return self.get_recipe(number)

    def delete_recipe(self, number):
        if self.fault == "an unknown recipe is deleted" and number not in self.recipes:
            return
        demand(self.recipe(number)["cook"] == self.me, 403)
        del self.recipes[number]

    def star(self, number):
        stars = self.recipe(number)["stars"]
        if self.me not in stars or self.fault == "stars count twice":
            stars.append(self.me)

    def unstar(self, number):
        stars = self.recipe(number)["stars"]
        if self.fault == "the first star goes" and self.me in stars:
            del stars[0]
            return
        self.recipe(number)["stars"] = [cook for cook in self.recipe(number)["stars"] if cook != self.me]

    def add_review(self, recipe):
        self.recipe(recipe)
        review = {"id": next(self.numbers), "cook": self.me} | self.body
        if self.fault == "lines are joined":
            review["text"] = " ".join(review["text"].split())
        self.reviews[review["id"]] = (recipe, review)
        return review

    def list_reviews(self, recipe):
        self.recipe(recipe)
        start = positive(self.query.get("cursor", 1)) + (self.fault != "the cursor repeats")
        found = [
            review for parent, review in self.reviews.values() if parent == recipe and review["id"] >= start
        ]
        page = found[: positive(self.query.get("limit", 50))]
        return {"data": page, "nextCursor": str(page[-1]["id"]) if page else ""}

    def delete_review(self, recipe, number):
        self.recipe(recipe)
        demand(number in self.reviews, 404)
        parent, review = self.reviews[number]
        demand(parent == recipe or self.fault == "a review under any recipe", 404)
        is_moderator = self.fault == "cooks moderate" and self.recipe(recipe)["cook"] == self.me
        demand(review["cook"] == self.me or is_moderator or self.fault == "anyone deletes reviews", 403)
        del self.reviews[number]
        if self.fault == "all reviews go":
            self.reviews = {key: one for key, one in self.reviews.items() if one[0] != recipe}
