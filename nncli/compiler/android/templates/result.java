
  private $element[] ${element}s(int number) {
    $element[] values = new $element[elements(number)];
    copy(number)$view.get(values);
    return values;
  }
